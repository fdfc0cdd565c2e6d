"""Finding what unit a black box is, by asking it for dot products."""
