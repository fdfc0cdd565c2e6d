"""Patterns of control flow that need more than the meaning of each instruction in them."""
