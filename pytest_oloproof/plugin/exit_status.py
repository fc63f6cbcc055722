"""How the session ended, in the gate's exit codes: none of pytest's may pass for a verdict."""

from collections.abc import Sequence

import pytest

from pytest_oloproof.gate.verdict import worst_exit_code
from pytest_oloproof.model.run import RunStatus


class SessionOutcome:
    """Counts what went wrong outside the suites, and turns it into an exit code."""

    def __init__(self, *, gating: bool) -> None:
        self.exit_code = 0
        self.problem: str | None = None
        self.status: RunStatus = "finished"
        self.pytest_status = 0
        self.is_ours = False  # a fault of ours, which counts even without a policy
        self._gating = gating
        self._uncollected: list[str] = []
        self._failures = self.crashes = self.failed_items = 0
        self._stopped = False

    @property
    def is_misconfigured(self) -> bool:
        return self.exit_code == 2

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._uncollected.append(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if str(report.when) == "???":  # how xdist reports the item on which a worker died
            self.crashes += 1
        elif report.failed:
            self._failures += 1
            # With no policy every miss fails its item, and a later `gate` is there to weigh those.
            is_miss = getattr(report, "oloproof_outcome", None) in ("missed", "errored")
            self.failed_items += hasattr(report, "oloproof_case") and (self._gating or not is_miss)

    def pytest_keyboard_interrupt(self) -> None:
        self._stopped = True

    def settle(
        self, session: pytest.Session, status: int, errors: Sequence[tuple[str, int]]
    ) -> None:
        """`status` is pytest's own, from before other plugins could change the session's."""
        self.pytest_status, failed = int(session.exitstatus), self._failures
        by_maxfail = failed > 0 and (session.shouldfail or session.config.option.maxfail)
        problems = [(code, message) for message, code in errors]
        self.is_ours = bool(problems)
        if self._uncollected and self._gating:
            where = self._uncollected[0]
            problems.insert(0, (2, f"Configuration error: {where}: cannot be collected; see above"))
        if failed > 0:
            kind = "" if self.failed_items else "ordinary "
            problems.append((1, f"{failed:,} {kind}{'test' if failed == 1 else 'tests'} failed."))
        if self.crashes:
            problems.append((5, "An xdist worker crashed."))
        if self._stopped and not by_maxfail:
            self.status = "interrupted"
            problems.append((5, ""))
        elif status == pytest.ExitCode.INTERNAL_ERROR or errors:
            self.status = "failed"
            problems.append((5, ""))
        elif status == pytest.ExitCode.NO_TESTS_COLLECTED:
            problems.append((5, "Nothing was selected."))
        if (status and not problems) or session.exitstatus not in (0, status):
            problems.append((1, "Another plugin has failed the session."))
        self.exit_code = worst_exit_code(*(code for code, _ in problems))
        self.problem = _message(problems)


def _message(problems: Sequence[tuple[int, str]]) -> str | None:
    """A configuration error is told alone, since all else follows from it."""
    refusals = [message for code, message in problems if code == 2]
    messages = refusals[:1] or dict.fromkeys(message for _, message in problems if message)
    return " ".join(messages) or None
