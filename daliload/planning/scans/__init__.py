"""What is worked out over a whole source, before the first step."""
