"""--oloproof-resume finishes a run that was cut short, and reuses nothing else."""

import subprocess

import pytest
from harness import ECHO_APP, at_most

RESUME = "--oloproof-resume"


def commit(workspace):
    who = "-c", "user.name=ci", "-c", "user.email=ci@example.com"
    for arguments in ("init", "-q"), ("add", "."), (*who, "commit", "-qm", "x", "--allow-empty"):
        subprocess.run(["git", *arguments], cwd=workspace.path, check=True)


@pytest.fixture
def cut_short(workspace):
    """A committed project whose latest run made four of its six calls."""
    workspace.suite("p" * 6, budget={"model_calls": 4})
    workspace.policy(at_most(0))
    workspace.write("notes.md", "")
    commit(workspace)
    assert (workspace.gate().code, len(workspace.calls())) == (5, 4)
    return workspace


def test_a_resumed_run_pays_for_the_rest_and_leaves_nothing_to_reuse(cut_short):
    assert (cut_short.gate(RESUME).code, len(cut_short.calls())) == (0, 2)
    again = cut_short.gate(RESUME)
    assert (again.code, len(cut_short.calls())) == (5, 4)
    assert "Nothing was resumed" in again.prose


@pytest.mark.parametrize("change", ["no option", "commit", "tracked file", "system"])
def test_nothing_is_reused_without_the_option_or_on_other_code(cut_short, change):
    if change == "commit":
        commit(cut_short)
    elif change == "tracked file":
        cut_short.write("notes.md", "edited")
    elif change == "system":
        cut_short.write("app.py", ECHO_APP + "# edited")

    outcome = cut_short.gate(*([] if change == "no option" else [RESUME]))

    assert (outcome.code, len(cut_short.calls())) == (5, 4)


def test_failures_are_resumed_too(workspace):
    workspace.suite("epppp", budget={"model_calls": 3}, concurrency=1)
    workspace.policy(at_most(0))
    workspace.gate()
    workspace.calls()

    outcome = workspace.gate(RESUME)

    assert (outcome.code, [call["n"] for call in workspace.calls()]) == (3, [3, 4])
