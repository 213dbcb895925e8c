# Models written as formulas, as in R: the target, a tilde, and the terms. See docs/formulas.md.
data: ../data/trips/*.parquet
holdout: 0.2
output: ../runs/formulas
experiments:
  linear:
    formula: fare ~ distance + minutes + borough
  # poly gives distance and its square. A date counts in days, so pickup is a trend.
  with_trend:
    formula: fare ~ poly(distance, 2) + minutes + borough + pickup
  # ns is a spline, and * gives each borough a curve of its own.
  curve_per_borough:
    formula: fare ~ ns(distance, 4) * borough + minutes
