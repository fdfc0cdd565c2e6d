"""Reading and writing the files that people keep matrices and registers in."""
