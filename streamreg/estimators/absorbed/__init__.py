"""Fits with absorbed effects; start at `fit.py`.

One pass copies the encoded rows to disk (`reading`, `storage`). Those alone in a level are dropped
(`singletons`), and the rest are sorted by the factor with the most levels (`panel`). `graph` finds
what the effects explain of each column, with the help of `matrix` and `preconditioner`, and
`within` regresses what they leave. `poisson` does that once for each of Newton's steps.
"""
