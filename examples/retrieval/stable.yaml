version: 1
assume_stable_judge: true
rules:
  - {id: helpful-floor, metric: helpful, min: 0.70}
  - {id: retrieval-floor, metric: mrr, min: 0.75}
  - {id: citation-floor, metric: cites_a_source, min: 0.80}
