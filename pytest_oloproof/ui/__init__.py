"""The local web application: the report's views, with things that a person can do."""
