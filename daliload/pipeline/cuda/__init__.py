"""What only a GPU runs: the built-in steps as CUDA, and the streams on which a batch is completed."""
