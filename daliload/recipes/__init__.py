"""What to make of the samples: one module or package for each objective. Recipes import neither DALI nor torch."""
