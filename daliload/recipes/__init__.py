"""What a recipe is, and what recipes are made from. They import neither DALI nor torch."""
