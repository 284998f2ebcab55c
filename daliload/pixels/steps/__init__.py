"""The built-in pixel steps, one in each file. Those with `whole_levels` follow Pillow's arithmetic."""
