version: 1
rules:
  - {id: exact-label-floor, metric: exact_label, min: 0.70}
  - {id: spellings, metric: any_spelling, kind: observed_count, max_failures: 1}
