"""The one scan of a source. It gives each stored sample the numbers that the order needs, and caches the result."""
