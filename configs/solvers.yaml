# The three kinds of gradient descent, each tuning itself, beside the exact solve.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes, borough]
holdout: 0.2
output: ../runs/solvers
experiments:
  exact: {}
  batch: {solver: batch}
  minibatch: {solver: minibatch}
  sgd: {solver: sgd}
