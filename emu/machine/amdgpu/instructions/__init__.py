"""What each opcode and intrinsic means, but for those in `memory`. To find one, search for the end of its name."""
