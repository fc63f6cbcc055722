minimum_evaluator_agreement: 0.6
rules:
  - {id: label, metric: label, min: 0.3}
  - {id: agrees, metric: agrees, min: 0.3}
  - {id: rows, metric: rows, min: 0.5}
  - {id: polite, metric: polite, kind: observed_count, max_failures: 0}
  - {id: no-worse, metric: label, kind: non_inferiority, margin: 0.1}
