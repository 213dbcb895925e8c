"""A live model's files: `snapshot` gives what is saved, and `resume` loads it."""
