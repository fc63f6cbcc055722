"""One class for each type of system that a suite can describe."""
