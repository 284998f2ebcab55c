"""What only the CPU runs: one compiled operator for a view, and a decoder that reduces large photos."""
