"""Compiles the tail of a torchvision or timm transform to a view and its crops. It imports neither library."""
