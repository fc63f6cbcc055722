"""What outlives a run: results, paid calls, saved files and ratings."""
