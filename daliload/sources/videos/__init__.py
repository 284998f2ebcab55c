"""Videos: their containers, their indexes, and the frames of a clip. PyAV is imported only when one is read."""
