"""From tensors to the training loop: epochs, state and statistics."""

from daliload.loader.loader import Loader

__all__ = ["Loader"]
