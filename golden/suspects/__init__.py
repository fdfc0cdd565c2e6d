"""Other units that a result might have come from."""
