"""Reads tables in files, a piece at a time."""
