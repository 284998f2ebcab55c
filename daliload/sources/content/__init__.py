"""A member's bytes, and what they hold: images, arrays, JSON, text and numbers."""
