"""Pure array kernels that choose what to hide. Each takes a key for every sample, and does no I/O."""
