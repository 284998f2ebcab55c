"""Small drawn data sets for every preset, whose modalities really describe one another. Nothing is downloaded."""

from daliload.tools.demo.sets import DemoSet, make_demo

__all__ = ["DemoSet", "make_demo"]
