"""Other loaders doing the same work. Each function takes a `Bench` and returns an endless iterator of batch sizes."""
