"""Packed conversations with images, for vision-language models."""

from daliload.recipes.vlm.recipe import Vlm

__all__ = ["Vlm"]
