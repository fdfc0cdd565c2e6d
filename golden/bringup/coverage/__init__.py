"""What a set of vectors made a unit do, and what it left out."""
