"""Augmentations: each has some pixel steps, and draws their parameters."""
