version: 1
cluster_weighting: group
rules:
  - {id: accuracy-floor, metric: correct, min: 0.70}
