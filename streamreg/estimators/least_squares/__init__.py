"""The exact least-squares fit. `fit` has its plan."""
