"""Golden vectors: making them, saving and exporting them, and loading them again."""
