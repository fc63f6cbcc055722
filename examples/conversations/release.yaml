version: 1
cluster_weighting: group  # each conversation counts once, and the interval is exact
rules:
  - {id: city-floor, metric: right_city, min: 0.70}
