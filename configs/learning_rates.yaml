# Textbook descent with and without scaling. Standardized terms allow large steps. Raw minutes
# need small ones (0.01 diverges), and with those the intercept crawls.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes]
holdout: 0.2
solver: minibatch
epochs: 4
tol: 1e-3
output: ../runs/learning_rates
experiments:
  scaled: {scale: standard, sweep: {learning_rate: [1e-3, 1e-2, 1e-1]}}
  unscaled: {scale: none, sweep: {learning_rate: [1e-5, 1e-4, 1e-3]}}
