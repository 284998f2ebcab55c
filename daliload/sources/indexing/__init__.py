"""What all formats share: the cached index of each shard, and the rows that are picked from it."""
