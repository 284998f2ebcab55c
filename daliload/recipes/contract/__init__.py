"""What the engine takes from a recipe, and checks of it."""
