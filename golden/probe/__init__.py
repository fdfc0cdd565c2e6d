"""Running vectors on a real GPU."""
