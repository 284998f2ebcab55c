"""Adapters that let users keep their own data set, transforms, loop and DALI graph."""
