# What does a taxi trip cost? scripts/demo writes the data and runs this file.
# docs/experiments.md explains every key.
data: ../data/trips/*.parquet  # Paths start from this file's folder.

# These settings apply to every experiment.
target: fare
features: [distance, minutes, borough]
holdout: 0.2  # A fifth of the rows are kept out of training, and the runs are ranked on those.
output: ../runs/quickstart

# Each experiment has a name, and the settings in which it differs.
experiments:
  distance_only: {features: [distance]}
  linear: {}
  curved: {degree: 2}
