"""Where a loader stands, and what a saved state records of its run."""
