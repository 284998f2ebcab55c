"""A part's rows over all its shards: what the order takes, what is refused or reported, and what a state records."""
