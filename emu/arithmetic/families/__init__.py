"""The built-in families of dot-product units, one or two to a file."""
