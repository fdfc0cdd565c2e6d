"""AMD's CDNA targets: MFMA instructions, their modifiers, and rocWMMA's fragments on them. See docs/hardware/amd.md."""
