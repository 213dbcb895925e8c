# Where was a trip? One classifier chooses among all the boroughs, and two ask about Manhattan.
data: ../data/trips/*.parquet
features: [distance, minutes, fare]
derive: {area: "CASE WHEN borough = 'Manhattan' THEN 'centre' ELSE 'outside' END"}
holdout: 0.2
output: ../runs/classes
experiments:
  boroughs: {target: borough, loss: multinomial}
  centre: {target: area, loss: logistic, positive: centre, sweep: {degree: [1, 2]}}
