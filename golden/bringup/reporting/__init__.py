"""What a verification found: as an object, text, JSON and JUnit XML."""
