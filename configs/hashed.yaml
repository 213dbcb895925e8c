# Will an advertisement be clicked? There are thousands of users and advertisements, and most of
# them occur in only a few rows. See docs/sparse.md.
data: ../data/clicks.parquet
target: click
loss: logistic
features: [user, ad, position]
solver: sgd  # It takes any number of ids, and shrinks the rare ones towards the average.
holdout_where: at >= DATE '2025-03-03'  # Train on two days, and test on the third.
output: ../runs/hashed
experiments:
  # A coefficient for each id. The model grows with the ids.
  every_id: {}
  # The ids share a table of 2^hash_bits coefficients. The model has a fixed size, but predicts
  # less well if the table is too small.
  hashed: {sweep: {hash_bits: [4, 14, 18]}}
