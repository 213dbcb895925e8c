# A lasso chooses among all the terms up to degree 3. Cross-validation costs no extra pass.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes, passengers, borough]
degree: 3
holdout: 0.2
output: ../runs/lasso
experiments:
  unpenalized: {}
  cross_validated: {penalty: lasso, alpha: cv}
  sparse: {penalty: lasso, sweep: {alpha: [0.05, 0.5]}}
