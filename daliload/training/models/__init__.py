"""A small but real model for each preset. Each takes a batch and returns its loss."""
