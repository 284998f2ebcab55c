"""Each kind of source, and each command, beside what its user would otherwise run."""
