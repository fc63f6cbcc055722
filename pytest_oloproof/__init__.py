"""Statistical release gates for AI systems, as a pytest plugin."""
