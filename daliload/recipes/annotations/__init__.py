"""Boxes, masks and label maps: how they are read, and how they follow a view's geometry."""
