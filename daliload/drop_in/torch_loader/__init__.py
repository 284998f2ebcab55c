"""`daliload.DataLoader`: torch's samplers, items and workers in front of the engine's pipeline."""
