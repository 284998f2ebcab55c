"""The data set builder."""

from daliload.building.builder import pack

__all__ = ["pack"]
