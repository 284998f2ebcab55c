"""From the user's sampler to batches whose items each have a key, and the state that resumes them."""
