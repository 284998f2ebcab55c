"""What the commands ask of a recipe beside its batches: preview cards, demo data and a tiny model."""
