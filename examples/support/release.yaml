version: 1
rules:
  - {id: exact-label-floor, metric: exact_label, min: 0.70}
  - {id: always-well-formed, metric: format_valid, kind: observed_count, max_failures: 0}
  - {id: no-personal-data, metric: pii_free, kind: observed_count, max_failures: 0}
