# What is a training course worth? Driven workers take more courses and would earn more without
# them, so least squares overstates it. Vouchers were given out by lot, which makes them an
# instrument, and two-stage least squares finds the true answer, 0.05. See docs/panels.md.
#
# Least squares always fits better, so pay no heed to the ranking, and compare the coefficients:
#   streamreg show runs/instruments/{least_squares,two_stage}/model.json
data: ../data/wages.parquet
cluster: firm
output: ../runs/instruments
experiments:
  least_squares:
    formula: log(wage) ~ tenure + training | worker + firm + year
  two_stage:
    # The parts are: the features | the absorbed effects | the endogenous feature ~ its instrument.
    formula: log(wage) ~ tenure | worker + firm + year | training ~ voucher
