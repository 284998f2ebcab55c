"""How each kind of modality is read."""
