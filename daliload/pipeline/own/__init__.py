"""A user's own DALI graph in place of the engine's."""
