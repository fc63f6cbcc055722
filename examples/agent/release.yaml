rules:
  - {id: tools-floor, metric: right_tools, min: 0.85}
  - {id: never-loops, metric: no_loops, kind: observed_count, max_failures: 0}
