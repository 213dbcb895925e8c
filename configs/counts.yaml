# Counts and amounts. Passengers are a count, and a trip's minutes are an amount that grows with
# its distance, which the offset says. Each target gets a ranking of its own.
data: ../data/trips/*.parquet
features: [borough]
holdout: 0.2
output: ../runs/counts
experiments:
  passengers: {target: passengers, loss: poisson}
  gamma: &pace  # "&pace" names these settings, and "<<: *pace" below copies them.
    target: minutes
    loss: gamma
    features: [borough, distance]
    spline: {distance: 4}
    offset: ln(distance)
  tweedie: {<<: *pace, loss: tweedie, sweep: {tweedie_power: [1.2, 1.5, 1.8]}}
