"""Pixel work as data: views, crops, and the table of parameters that the pipeline is fed."""
