"""Who computes the plans, and fetches their shards ahead."""
