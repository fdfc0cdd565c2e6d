"""Faults outside the matrix unit: in scales, the activation, and the rounding of the output."""
