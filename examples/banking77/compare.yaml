version: 1
rules:
  - {id: no-worse, metric: right_intent, kind: non_inferiority, margin: 0.01}
  - {id: better, metric: right_intent, kind: superiority}
