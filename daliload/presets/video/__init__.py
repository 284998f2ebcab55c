"""Clips of videos: with labels, with captions, or with masks."""
