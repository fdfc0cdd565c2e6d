"""The vector vocabulary as portable C, for one output at a time."""
