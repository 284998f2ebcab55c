"""From a step to its plan: order, sources and recipe put together, here or in workers."""
