# One model for all trips, or one for each borough? See docs/groups.md.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes]
holdout: 0.2
output: ../runs/groups
experiments:
  pooled: {}
  # As a feature, the borough moves the fare up or down, but a mile costs the same everywhere.
  own_intercepts: {features: [distance, minutes, borough]}
  # With by, each borough has all its coefficients to itself.
  own_models: {by: borough}
