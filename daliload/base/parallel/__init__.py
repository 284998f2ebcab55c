"""Processes, threads and Ray, and waiting for them."""
