# Ways to bend one effect. The report draws each curve with its interval, and the error
# against the spline's degrees of freedom.
data: ../data/trips/*.parquet
target: fare
features: [distance, minutes, borough]
holdout: 0.2
output: ../runs/formulas
experiments:
  spline: {sweep: {spline: [{distance: 1}, {distance: 2}, {distance: 4}, {distance: 8}]}}
  bands: {bins: {distance: [1, 2, 5, 10, 20]}}
  written:
    sweep:
      formula:
        - fare ~ poly(distance, 2) + minutes + borough + pickup
        - fare ~ ns(distance, 4) * borough + minutes
