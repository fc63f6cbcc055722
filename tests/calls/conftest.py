import subprocess
import sys

import pytest
from fake_service import serving


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as started:
        yield started


@pytest.fixture
def spawn(workspace):
    """Starts Python in the background. Whatever still runs when the test ends is killed."""
    started = []

    def start(*arguments, cwd=workspace.path, **keywords):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(
            subprocess.Popen([sys.executable, *arguments], cwd=cwd, **output, **keywords)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
