"""Calling the system under test: scheduling, limits, retries and budgets."""
