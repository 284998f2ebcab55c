"""One image a sample: alone, with a label or with a caption."""
