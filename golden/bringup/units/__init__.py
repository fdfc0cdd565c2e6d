"""A unit outside Python: read from TOML, described in a saved case, and written as C."""
