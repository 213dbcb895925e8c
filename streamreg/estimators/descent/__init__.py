"""Fits by gradient descent. `fit` has their plan."""
