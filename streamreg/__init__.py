"""Linear models on data larger than memory."""
