"""`pack` for a source: how it is opened, and how its samples become examples."""
