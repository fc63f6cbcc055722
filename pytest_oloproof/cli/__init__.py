"""The `pytest-oloproof` command. Each subcommand imports only what it needs."""
