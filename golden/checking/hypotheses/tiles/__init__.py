"""Faults in which a tile is misplaced, transposed, or mixed with another."""
