"""CSV and printed matrices.

`lines.py` strips comments and brackets, `table.py` finds the rows of cells, `decimals.py` works out which bits each
number stands for, and `matrix.py` puts the three together.
"""
