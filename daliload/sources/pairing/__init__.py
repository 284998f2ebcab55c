"""Which files make one sample, and which of them each field reads."""
