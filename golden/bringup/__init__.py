"""Golden vectors for hardware bring-up."""
