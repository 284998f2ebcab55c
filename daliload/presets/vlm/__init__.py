"""Conversations with images, for vision-language models."""

from daliload.presets.vlm.recipe import Vlm
from daliload.presets.vlm.unpacked import VlmPreference, VlmPrompts

__all__ = ["Vlm", "VlmPreference", "VlmPrompts"]
