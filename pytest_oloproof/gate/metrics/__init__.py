"""One class for each type of metric. `declared` finds those of a suite."""
