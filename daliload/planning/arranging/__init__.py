"""Pure functions from the numbers that a scan has measured to a shard's rows."""
