# Is a new model better than the one in use? Run quickstart.yaml first: its winner stands for that.
# This file holds out the same rows, so neither model was trained on them.
data: ../data/trips/*.parquet
holdout: 0.2
output: ../runs/retrain
experiments:
  shipped: {model: ../runs/quickstart/best.json}
  with_trend:
    formula: fare ~ poly(distance, 2) + minutes + borough + pickup
