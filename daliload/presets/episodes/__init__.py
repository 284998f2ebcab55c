"""Robot episodes, one step to a row."""
