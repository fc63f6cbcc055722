from pathlib import Path

import pytest
from harness import Workspace
from hypothesis import settings

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture
def workspace(pytester, monkeypatch):
    """An empty project. Only this plugin and xdist load; add others with `-p NAME`."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p oloproof -p xdist")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # as users have it
    for name in ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_CURRENT_TEST"):
        monkeypatch.delenv(name, raising=False)
    return Workspace(pytester)
