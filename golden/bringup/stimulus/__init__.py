"""Inputs aimed at the corners of a dot-product unit."""
