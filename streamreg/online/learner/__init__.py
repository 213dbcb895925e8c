"""The model that learns. It knows nothing of ids, timestamps or files; start at `learner`."""
