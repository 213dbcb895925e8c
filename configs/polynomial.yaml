# Overfitting. Trained on one hour of trips and tested on the rest of that week, a higher degree
# always lowers the training error, and soon raises the held-out one.
data: ../data/trips/*.parquet
target: fare
features: [distance]
where: pickup < TIMESTAMP '2025-01-08 00:00:00'
holdout_where: pickup >= TIMESTAMP '2025-01-01 01:00:00'
output: ../runs/polynomial
experiments:
  polynomial: {sweep: {degree: [1, 2, 3, 5, 8]}}
