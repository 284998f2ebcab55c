"""Finds what of a data set's transform can be moved to DALI, and catches its images on their way there."""
