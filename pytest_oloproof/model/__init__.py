"""Plain values that every other package shares: cases, traces, judgments and runs."""
