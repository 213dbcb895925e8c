# What is a year of tenure worth? Able workers stay longer, and so do workers at firms that pay
# well, so a plain regression overstates it. Each run here absorbs more of those effects, and the
# last finds the true answer, 0.02. See docs/panels.md.
#
# The ranking says which run predicts best. To compare the coefficients, run:
#   streamreg show runs/panel/{plain,workers,workers_and_firms}/model.json
data: ../data/wages.parquet
derive: {log_wage: ln(wage)}
target: log_wage
features: [tenure]
cluster: firm  # The standard errors allow for what the rows of one firm have in common.
holdout: 0.1
output: ../runs/panel
experiments:
  plain: {}
  workers: {absorb: [worker, year]}
  workers_and_firms: {absorb: [worker, firm, year]}
