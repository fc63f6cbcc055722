"""A suite's paid evaluators, such as model judges, whose verdicts are cached like outputs."""

import threading
from functools import partial
from typing import Any

from pytest_oloproof.calls.failures import CallFailed
from pytest_oloproof.calls.job import Job
from pytest_oloproof.calls.loop import run_sync
from pytest_oloproof.calls.paid import PaidCalls
from pytest_oloproof.config.suite import Suite
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.judging import foregone, validate_judgment
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.values import digest, pick, plain
from pytest_oloproof.running.trial import Trial
from pytest_oloproof.running.workshop import Workshop
from pytest_oloproof.store import codec
from pytest_oloproof.store.calls import Calls
from pytest_oloproof.store.generations import Fingerprint


class Panel:
    def __init__(self, suite: Suite, workshop: Workshop, size: int, fixtures: list[str]) -> None:
        self._judges = {name: each for name, each in suite.evaluators.items() if each.paid}
        self._calls: dict[str, PaidCalls] = {}
        self._asking = threading.Lock()
        if not self._judges:
            return
        pool = workshop.pool(suite, "judge", size)
        for name, judge in self._judges.items():
            # Another server, or a fixture, may be a stand-in for the model that it names.
            answerer = getattr(judge, "address", None), fixtures
            fingerprint = Fingerprint(digest(judge.definition(), answerer), {}, True, str, {})
            stored = Calls(workshop.project.database, workshop.generations.open(fingerprint).id)
            paid = PaidCalls(stored, pool, workshop.secrets, timeout_s=_timeout_of(judge))
            self._calls[name] = workshop.keep(paid)

    def ask(self, trial: Trial, execution: Execution) -> dict[str, Job]:
        """Start the trial's calls to its judges, unless another thread has."""
        with self._asking:
            if trial.verdicts is None:
                trial.verdicts = {
                    name: self._start(judge, trial.case, pick(execution.output, judge.field))
                    for name, judge in self._judges.items()
                    if foregone(judge, trial.case, execution) is None
                }
            return trial.verdicts

    def judgment(self, trial: Trial, judge: Evaluator, execution: Execution) -> Judgment:
        if (settled := foregone(judge, trial.case, execution)) is not None:
            return settled
        reply = self._calls[judge.criterion].reply(self.ask(trial, execution)[judge.criterion])
        trial.cached_judgments += reply.cached
        return Judgment.missing(reply.error) if reply.error else codec.judgment_from(reply.value)

    def _start(self, judge: Evaluator, case: Case, value: Any) -> Job:
        calls = self._calls[judge.criterion]
        key = digest(plain([case.input, case.expected, case.metadata]), value)
        job = calls.foresee(Job(key, partial(_grade, judge, case), value))
        calls.want(job)
        return job


def _grade(judge: Evaluator, case: Case, value: Any) -> Any:
    judgment = validate_judgment(
        run_sync(judge.judge(case, value), _timeout_of(judge)), judge.score_range
    )
    if judgment.status == "missing":  # which must not be cached
        raise CallFailed(judgment.explanation)
    return codec.judgment_row(judgment)


def _timeout_of(judge: Evaluator) -> float:
    return float(getattr(judge, "timeout_s", 120))
