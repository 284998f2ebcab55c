"""What the graph is fed for each image: its encoded bytes, or the pixels of its region, perhaps from the cache."""
