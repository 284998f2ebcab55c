"""Text-to-image training: photos of many shapes, or their latents."""
