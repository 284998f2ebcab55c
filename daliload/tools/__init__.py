"""What the commands do with a loader: check, measure, preview, self-test and demo."""
