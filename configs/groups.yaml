# One model for all trips, or one for each borough?
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes]
holdout: 0.2
output: ../runs/groups
experiments:
  pooled: {}
  own_intercepts: {features: [distance, minutes, borough]}
  own_models: {by: borough}
