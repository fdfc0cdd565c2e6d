"""A device's results against golden vectors, and an account of those that differ."""
