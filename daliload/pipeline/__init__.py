"""From plans to tensors on the device. The only package that imports DALI or CuPy."""
