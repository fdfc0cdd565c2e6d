"""The orders in which real kernels add up a product, and the search for one that gives some bits."""
