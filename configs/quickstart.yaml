# What does a taxi trip cost? scripts/demo writes the data and runs this file.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes, borough]
holdout: 0.2
output: ../runs/quickstart
experiments:
  distance_only: {features: [distance]}
  linear: {}
  curved: {degree: 2}
