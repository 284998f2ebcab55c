"""The checks behind `daliload selftest`. Each takes a device, and raises RuntimeError if it fails."""
