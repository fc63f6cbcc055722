"""Views of one verdict: terminal, JSON, JUnit, markdown and HTML."""
