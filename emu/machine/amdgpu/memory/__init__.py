"""The instructions that reach memory, and those that order it."""
