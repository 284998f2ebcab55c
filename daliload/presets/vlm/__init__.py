"""Packed conversations with images, for vision-language models."""

from daliload.presets.vlm.recipe import Vlm

__all__ = ["Vlm"]
