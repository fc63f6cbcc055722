"""One suite's calls to its system and its judges."""

import copy
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from pytest_oloproof.calls.budget import cost_of
from pytest_oloproof.calls.failures import CallFailed, as_output
from pytest_oloproof.calls.identity import Identity
from pytest_oloproof.calls.job import Job, Reply
from pytest_oloproof.calls.loop import run_sync
from pytest_oloproof.calls.paid import PaidCalls
from pytest_oloproof.calls.system import System
from pytest_oloproof.calls.usage import Usage, report_usage_in, reported
from pytest_oloproof.config.options import Concurrency
from pytest_oloproof.config.suite import Suite
from pytest_oloproof.errors import listing
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.code import is_run_by_pytest
from pytest_oloproof.evaluators.judging import judge
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.values import ABSENT, digest, plain
from pytest_oloproof.running.panel import Panel
from pytest_oloproof.running.trial import Trial
from pytest_oloproof.running.workshop import Workshop
from pytest_oloproof.store.calls import Calls

Freshness = Literal["cached", "whole", "subset"]

_LOW_WATER = 64
_HEAD_START_S = 0.003


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The project's own fixtures that apply to a suite's calls."""

    modules: Mapping[str, list[Path]] = field(default_factory=dict)
    per_case: tuple[str, ...] = ()  # a call made ahead would outrun these
    first: tuple[str, ...] = ()  # all that must be set up before the call


class Runner:
    workshop: Workshop  # given once all suites are known

    def __init__(self, suite: Suite, surroundings: Surroundings, concurrency: int | None) -> None:
        self.suite, self.surroundings = suite, surroundings
        given = suite.options.concurrency
        self.concurrency = given or Concurrency()
        if concurrency:
            self.concurrency = self.concurrency.model_copy(update={"system": concurrency})
        self.in_step = bool(surroundings.per_case) and not (given or concurrency)
        self.judges = {name: each for name, each in suite.evaluators.items() if each.paid}
        self.freshness: Freshness = "cached"
        self.cautious = False  # the session may stop at any item, so little is paid for ahead
        self.seed = ""
        self.identity: Identity | None = None
        self._foreseen: list[Trial] = []
        self._wanted = 0

    def current_identity(self) -> Identity:
        """Where the test makes its own output, its module is the system."""
        source = self.suite.source
        system = self.suite.system or System(name="", folder=source.parent, modules=(source,))
        workshop = self.workshop
        fixtures = {
            **(workshop.live_fixtures if self.suite.system else {}),
            **self.surroundings.modules,
        }
        if not self.in_step:  # such outputs are not what a run in step would get
            fixtures |= {f"{name}, outrun by calls": [] for name in self.surroundings.per_case}
        return Identity(system, fixtures, workshop.watch, workshop.option)

    def look_ahead(self, trial: Trial, upcoming: Callable[[], Iterable[Trial]]) -> None:
        """Start the calls of this trial and of those that come straight after it."""
        system = self.suite.system
        if system is None:
            return
        if trial.position is None or len(self._foreseen) - trial.position < _LOW_WATER:
            self._foresee(system, [t for t in (trial, *upcoming()) if t.position is None])
        slots = self.workshop.share.of(self.concurrency.system)
        window = 0 if self.in_step else slots if self.cautious else sys.maxsize
        end = min(len(self._foreseen), (trial.position or 0) + window)
        for ahead in self._foreseen[self._wanted : end]:
            self._start(ahead)
        self._wanted = max(self._wanted, end)
        if system.call:
            self._system_calls.look_up()

    def is_ready(self, trial: Trial) -> bool:
        """Whether the trial can be finished without waiting for a call."""
        if trial.position is None or self.judges:
            return False
        if (call := trial.call) and call.outcome is None and trial.position < self._wanted:
            time.sleep(_HEAD_START_S)  # or instant calls and their items take turns, one by one
        return call is None or isinstance(call.outcome, Reply)

    def execution(self, trial: Trial) -> Execution:
        """Raises NotCalled if the run was halted first."""
        if trial.execution is None and (system := self.suite.system):
            if trial.position is None:
                self._foresee(system, [trial])
            if trial.call:
                reply = self._system_calls.reply(trial.call)
                trial.execution = self._executed(
                    reply.value, reply.error, reply.latency_ms, reply.usages
                )
                trial.origin = "cached" if reply.cached else "called"
            else:
                trial.execution, trial.origin = _recorded(system, trial), "recorded"
        return trial.execution or Execution()

    def judgment(self, trial: Trial, evaluator: Evaluator) -> Judgment:
        name, execution = evaluator.criterion, self.execution(trial)
        if name not in trial.judgments:
            if evaluator.paid:
                trial.judgments[name] = self._panel.judgment(trial, evaluator, execution)
            else:
                trial.judgments[name] = judge(evaluator, trial.case, execution)
        return trial.judgments[name]

    def observe(
        self,
        trial: Trial,
        output: Any,
        latency_ms: float | None = None,
        usages: Sequence[Usage] = (),
    ) -> None:
        """Take an output that the test has made. Only its own functions can judge an object."""
        try:
            data = as_output(output)
        except CallFailed as problem:
            data, evaluators = plain(output), self.suite.evaluators.items()
            built_in = (name for name, each in evaluators if not is_run_by_pytest(each))
            trial.judgments |= dict.fromkeys(built_in, Judgment.missing(str(problem)))
        trial.execution = self._executed(data, None, latency_ms, usages)

    def _executed(
        self, output: Any, error: str | None, latency_ms: float | None, usages: Sequence[Usage]
    ) -> Execution:
        if not usages:
            return Execution(output, error, latency_ms)
        costs = [cost_of(usage, self.suite.options.pricing) for usage in usages]
        return Execution(
            output,
            error,
            latency_ms,
            sum(usage.input_tokens for usage in usages),
            sum(usage.output_tokens for usage in usages),
            None if None in costs else sum(filter(None, costs)),
        )

    def _foresee(self, system: System, trials: list[Trial]) -> None:
        if not trials:
            return
        self.identity = self.identity or self.current_identity()
        self._panel  # noqa: B018  # opened here, since listeners run on other threads
        calls = self._system_calls if system.call else None
        work = partial(_call, system)
        for trial in trials:
            trial.position = len(self._foreseen)
            self._foreseen.append(trial)
            if calls:
                key = digest(trial.case.id, plain(trial.case.input), trial.replicate)
                trial.call = calls.foresee(Job(key, work, trial.case.input))

    def _start(self, trial: Trial) -> None:
        if trial.position is None or self.suite.system is None:
            return
        if (call := trial.call) is None:
            if self.judges:
                self._panel.ask(trial, _recorded(self.suite.system, trial))
            return
        if self.judges:
            call.listener = partial(self._pass_to_judges, trial)
            self._pass_to_judges(trial, call)
        self._system_calls.want(call)

    def _pass_to_judges(self, trial: Trial, call: Job) -> None:
        if isinstance(reply := call.outcome, Reply) and trial.call is call:
            self._panel.ask(trial, Execution(reply.value, reply.error))

    @cached_property
    def _system_calls(self) -> PaidCalls:
        workshop, system, identity = self.workshop, self.suite.system, self.identity
        assert system is not None
        assert identity is not None
        workshop.secrets.add()
        fingerprint, fresh = identity.fingerprint(), self.freshness == "whole"
        generation = workshop.generations.open(fingerprint, fresh=fresh, seed=self.seed)
        workshop.opened.append(generation.id)
        if generation.changes and fingerprint.lasting:
            changed = listing(generation.changes)
            workshop.notes.append(f"The cache of {system.name} was dropped: {changed} changed.")
        if identity.unwatched and system.cache:
            workshop.notes.append(
                f"Outputs of {system.name} are not cached, since {listing(identity.unwatched)} "
                "was imported before pytest began, and may have changed or read files unseen."
            )
        if generation.resumed:
            workshop.notes.append(
                f"Outputs of {system.name} from an unfinished run were reused. "
                "If it has changed since, use --oloproof-refresh."
            )
        if self.in_step:
            workshop.notes.append(
                f"{self.suite.name} is called one case at a time, in step with "
                f"{listing(self.surroundings.per_case)}. Set `concurrency` to call ahead."
            )
        paid = PaidCalls(
            Calls(workshop.project.database, generation.id),
            workshop.pool(self.suite, "system", self.concurrency.system),
            workshop.secrets,
            timeout_s=system.timeout_s,
            pace=workshop.pace(system),
            reuse=self.freshness != "subset",
            files_used=identity.files_used,
        )
        return workshop.keep(paid)

    @cached_property
    def _panel(self) -> Panel:
        fixtures = sorted(self.surroundings.modules)
        return Panel(self.suite, self.workshop, self.concurrency.judge, fixtures)


def _call(system: System, given: Any) -> Any:
    assert system.call is not None
    output = as_output(run_sync(system.call(copy.deepcopy(given)), system.timeout_s))
    if not reported.get():
        report_usage_in(output)
    return output


def _recorded(system: System, trial: Trial) -> Execution:
    outputs = (system.recorded or {}).get(trial.case.id, ())
    output = outputs[trial.replicate] if trial.replicate < len(outputs) else ABSENT
    return Execution(error="No output was recorded") if output is ABSENT else Execution(output)
