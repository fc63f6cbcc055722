import os
import shutil
import subprocess
import sys

import pytest
from review.mock_judge import judge  # noqa: F401

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


def absent(what):
    (pytest.fail if os.environ.get("OLOPROOF_TEST_REQUIRE_ALL") else pytest.skip)(f"no {what}")


# Not for the session: Playwright keeps an event loop running, which would upset other tests.
@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        absent("playwright")
    path = shutil.which("chromium") or absent("chromium on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser):
    """A script error, or anything that the security policy had to block, fails the test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda event: faults.append(event))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not faults


@pytest.fixture
def serve(workspace):
    """Starts the UI on the workspace, and returns its address."""
    try:
        import starlette  # noqa: F401
    except ImportError:
        absent("`ui` extra")

    def start():
        command = [sys.executable, "-m", "pytest_oloproof", "ui", "--no-browser"]
        start.servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return start.servers[-1].stdout.readline().split()[1]

    start.servers = []
    yield start
    for server in start.servers:
        with server:
            server.kill()
