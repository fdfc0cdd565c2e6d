"""Lane maps for people: as lists, tables and pictures."""
