"""Which sample stands at which position, and which positions a step takes. Arithmetic only."""
