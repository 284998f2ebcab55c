"""Local and remote files, and the cache."""
