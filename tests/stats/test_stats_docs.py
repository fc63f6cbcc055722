import doctest
from pathlib import Path


def test_the_examples_of_the_api_page_run():
    page = Path(__file__).parents[2] / "docs/reference/stats-api.md"
    result = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert result.attempted > 10
    assert result.failed == 0
