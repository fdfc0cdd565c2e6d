"""Reading a compiler's index maps, and saying how they differ from an instruction's lane maps."""
