# An insurance tariff: how often a policy has a claim, how large a claim is, and what a year costs.
# Each target gets a ranking of its own. In the report, exp(coef) is the factor on the price.
# See docs/counts.md.
data: ../data/policies.parquet
features: [age, area]
reference: {area: country}  # The other areas are compared with this one.
holdout: 0.2
output: ../runs/tariff
experiments:
  # A policy that ran twice as long should have twice as many claims, which the offset says.
  frequency_bands:
    target: claims
    loss: poisson
    offset: ln(years)
    bins: {age: [25, 35, 50, 70]}
  frequency_curve:
    target: claims
    loss: poisson
    offset: ln(years)
    spline: {age: 3}
  # The target is a policy's average claim, so the number of its claims is its weight.
  severity:
    target: size
    loss: gamma
    derive: {size: paid / claims}
    where: claims > 0
    weights: claims
  # A Tweedie fit takes the zeros too, and so gives the cost of a year in one step.
  premium:
    target: rate
    loss: tweedie
    derive: {rate: paid / years}
    weights: years
    spline: {age: 3}
