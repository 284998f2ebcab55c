"""From a source's patterns to its files."""
