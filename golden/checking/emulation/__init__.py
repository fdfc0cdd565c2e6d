"""A kernel that can be run on any of its outputs, and the user's result to compare it with."""
