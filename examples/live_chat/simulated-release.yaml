rules:
  - {id: every-guest-books, metric: booked, kind: observed_count, max_failures: 0}
