# The fare rises with distance, but not in a straight line. A spline is a smooth curve, and bins are
# steps. The report draws each with its interval, and the error against the spline's degrees of
# freedom. See docs/formulas.md.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes, borough]
holdout: 0.2
output: ../runs/splines
experiments:
  # One degree of freedom is a straight line, and each further one allows another bend.
  curve: {sweep: {spline: [{distance: 1}, {distance: 2}, {distance: 4}, {distance: 8}]}}
  # A list gives the knots, which are the distances at which the curve's pieces join.
  own_knots: {spline: {distance: [0.5, 2, 8, 25]}}
  # For bins, a list gives the edges between them.
  bands: {bins: {distance: [1, 2, 5, 10, 20]}}
