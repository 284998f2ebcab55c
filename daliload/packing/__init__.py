"""The data set builder."""

from daliload.packing.builder import pack

__all__ = ["pack"]
