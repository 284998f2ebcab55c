"""From sample numbers to bytes. Sources know nothing of recipes: they are handed fields as data."""
