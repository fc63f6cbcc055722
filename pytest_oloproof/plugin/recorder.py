"""Hearing what the executors send, and putting the run together."""

import os
from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.run import Result, Run, Spend, SuiteRun
from pytest_oloproof.plugin.ending import Ending
from pytest_oloproof.plugin.messages import Closing, read_message
from pytest_oloproof.plugin.progress import Progress
from pytest_oloproof.plugin.publishing import Publisher
from pytest_oloproof.plugin.settings import Settings

_WORST_FIRST = "missed", "errored", "pending", "passed"
_LABELS = {"missed": "m", "errored": "e", "pending": "?"}


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._publisher = settings, Publisher(settings)
        self._ending = Ending(gating=settings.gating)
        self._results: dict[str, dict[tuple[str, int], Result]] = defaultdict(dict)
        self._skipped: dict[str, set[str]] = defaultdict(set)
        self._closings: list[Closing] = []
        self._progress = Progress()
        self._session: pytest.Session | None = None
        self._run: Run | None = None
        settings.config.pluginmanager.register(self._ending, "oloproof-ending")
        scatters = settings.config.getoption("dist", "no") in ("load", "worksteal")
        if settings.stops_early and scatters:  # the executors then keep the cases on one worker
            settings.option.dist = "loadgroup"

    def hear_report(self, report: pytest.TestReport) -> None:
        # Taken off the report, which pytest keeps to the end: outputs can be large.
        suite, news = read_message(vars(report).pop("oloproof"))
        if isinstance(news, str):
            self._skipped[suite].add(news)
            return
        # Reruns and `--dist each` report a case twice. A second try must not improve on the first.
        results, key = self._results[suite], (news.case_id, news.replicate)
        results[key] = min(results[key], news, key=_merit) if key in results else news
        if self._session:
            self._progress.advance(self._session, was_cached=news.origin == "cached")

    def hear_closing(self, closing: Closing | str) -> None:
        self._closings.append(Closing.read(closing) if isinstance(closing, str) else closing)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> pytest.TestShortLogReport | None:
        outcome = getattr(report, "oloproof_outcome", None)
        if outcome not in _LABELS or not report.passed:
            return None
        return pytest.TestShortLogReport(
            outcome, _LABELS[outcome], (outcome.upper(), {"yellow": True})
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._session = session
        if not self._settings.error and not self._settings.dry:
            with self._settings.keeping_error():
                run = self._new_run()
                self._settings.project.runs.begin(run)
                self._run = run
        if self._settings.error:
            session.items.clear()
        return (yield from self._without_usage_errors())

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        return (yield from self._without_usage_errors())

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._publisher.print()  # only now can the verdict be sure of the last line

    # The outermost wrapper: it resumes when every other plugin has set its exit status.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        yield
        settings, ending, closings = self._settings, self._ending, self._closings
        errors = [(str(settings.error), settings.error.exit_code)] if settings.error else []
        errors += [each.error for each in closings if each.error]
        ending.settle(session, exitstatus, errors)
        if settings.dry and not ending.is_misconfigured:
            return
        run = None if ending.is_misconfigured else self._assembled()
        generations = [number for each in closings for number in each.generations]
        begun = self._run.id if self._run else None
        session.exitstatus = self._publisher.publish(run, begun, ending, generations)

    def _without_usage_errors(self) -> Generator[None, object, object]:
        """A path that does not exist would exit 4, which under a policy means manual review."""
        try:
            return (yield)
        except pytest.UsageError as error:
            if not self._settings.gating:
                raise
            self._settings.error = ConfigError(" ".join(map(str, error.args)))
            return True

    def _new_run(self) -> Run:
        settings = self._settings
        run = replace(
            settings.project.new_run(),
            baseline_id=settings.baseline.id if settings.baseline else None,
        )
        if not settings.gating:
            return run
        path = os.path.relpath(
            settings.path(settings.option.oloproof_policy), settings.project.folder
        )
        policy = settings.policy.model_dump(exclude_defaults=True)
        return replace(run, policy=policy, policy_path=Path(path).as_posix())

    def _assembled(self) -> Run:
        plans: dict[str, list[SuiteRun]] = defaultdict(list)
        for closing in self._closings:
            for plan in closing.plans:
                plans[plan.name].append(plan)
        return replace(
            self._run or self._new_run(),
            status=self._ending.status if self._closings else "interrupted",
            suites=tuple(map(self._with_results, plans.values())),
            spend=Spend.total(each.spend for each in self._closings),
            notes=tuple(dict.fromkeys(note for each in self._closings for note in each.notes)),
        )

    def _with_results(self, copies: list[SuiteRun]) -> SuiteRun:
        """Each worker has sent the plan, with what it alone saw."""
        plan = copies[0]
        heard = self._results[plan.name]
        keys = ((case.id, each) for case in plan.cases for each in range(plan.replicates))
        stops = (each.stopped_after for each in copies if each.stopped_after is not None)
        left_out = self._skipped[plan.name].union(plan.unselected)
        if self._settings.option.oloproof_rerun:  # second tries alone may never pass a release
            left_out.clear()
        return replace(
            plan,
            results=tuple(heard[key] for key in keys if key in heard),
            unselected=tuple(sorted(left_out)),
            identity=next((each.identity for each in copies if each.identity), {}),
            reads={path: content for each in copies for path, content in each.reads.items()},
            stopped_after=next(stops, None),
        )


def _merit(result: Result) -> tuple[int, float]:
    total = sum(judgment.value or 0 for judgment in result.judgments.values())
    return _WORST_FIRST.index(result.outcome), total
