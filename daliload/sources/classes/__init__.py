"""The classes of a data set. They have the same numbers in every split and part."""
