from review.mock_judge import judge  # noqa: F401
