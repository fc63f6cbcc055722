"""What a run leaves behind. Every verdict is a function of these values and a policy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal, NamedTuple

from pytest_oloproof.errors import ConfigError, listing
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.trace import Trace
from pytest_oloproof.model.values import digest

Origin = Literal["called", "cached", "recorded"]
RunStatus = Literal["running", "finished", "interrupted", "failed"]

# These say who answers a criterion's question; the question itself stays the same.
_ANSWERER_OPTIONS = {
    *("provider", "model", "temperature", "max_tokens"),
    *("undecided", "timeout_s", "max_rows", "max_memory_mb", "on_execution_error"),
}


class Execution(NamedTuple):
    """One call of the system."""

    output: Any = None
    error: str | None = None
    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    trace: Trace = ()


class Result(NamedTuple):
    """One replicate of one case, judged."""

    case_id: str
    replicate: int
    execution: Execution
    judgments: Mapping[str, Judgment]
    origin: Origin = "called"
    cached_judgments: int = 0

    @property
    def outcome(self) -> Literal["errored", "missed", "pending", "passed"]:
        if self.execution.error is not None:
            return "errored"
        judgments = self.judgments.values()
        if any(judgment.passed is False for judgment in judgments):
            return "missed"
        statuses = {judgment.status for judgment in judgments}
        if "missing" in statuses:
            return "errored"
        return "pending" if "pending" in statuses else "passed"


@dataclass(frozen=True, slots=True)
class Criterion:
    name: str
    definition: Mapping[str, Any]
    score_range: tuple[float, float] | None = None
    case_ids: tuple[str, ...] | None = None  # where tests pool their cases: those that it judges

    @property
    def is_model_judge(self) -> bool:
        return bool(self.definition["type"] == "rubric_judge")

    @property
    def question(self) -> str:
        """A digest of what a person who rates this criterion is asked."""
        asked = {k: v for k, v in self.definition.items() if k not in _ANSWERER_OPTIONS}
        return digest(self.name, asked)


class EarlyLook(NamedTuple):
    """An early look: after the first `cases` of the run's order, with a `share` of alpha."""

    cases: int
    share: float


@dataclass(frozen=True, slots=True)
class SuiteRun:
    """A suite's plan, and the results that came back."""

    name: str
    source: str  # the suite file or test module, relative to the project folder
    cases: tuple[Case, ...]
    criteria: tuple[Criterion, ...]
    replicates: int = 1
    metrics: tuple[Mapping[str, Any], ...] = ()
    slices: tuple[str, ...] = ()
    datasets: tuple[Mapping[str, Any], ...] = ()
    retention_days: float = 7  # of judgments' details
    system: str | None = None  # its name and version
    system_name: str | None = None  # set where the run holds this suite once for each system
    repeats: Literal["merged", "independent"] = "merged"  # what rows with one input count as
    identity: Mapping[str, str] = field(default_factory=dict)  # digests of what makes the system
    reads: Mapping[str, str] = field(default_factory=dict)  # and of the files that it read
    results: tuple[Result, ...] = ()
    unselected: tuple[str, ...] = ()  # cases that the user deselected or skipped
    order: tuple[str, ...] = ()  # under early stopping
    looks: tuple[EarlyLook, ...] = ()
    stopped_after: int | None = None  # cases

    @property
    def key(self) -> tuple[str, str | None]:
        """What tells it from the run's other suites and systems."""
        return self.name, self.system_name

    def criterion(self, name: str) -> Criterion | None:
        return next((each for each in self.criteria if each.name == name), None)

    def units(self) -> dict[tuple[bool, str], list[str]]:
        """The case ids of each independent piece of evidence."""
        units: dict[tuple[bool, str], list[str]] = {}
        for case in self.cases:
            units.setdefault(case.unit, []).append(case.id)
        return units


class Spend(NamedTuple):
    """What a run paid for, judges included."""

    calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    requests_sent: int = 0
    requests_replayed: int = 0
    unpriced: tuple[str, ...] = ()  # models whose cost is not in `usd`

    @staticmethod
    def total(spends: Iterable["Spend"]) -> "Spend":
        return reduce(Spend.plus, spends, Spend())

    def plus(self, other: "Spend") -> "Spend":
        return Spend(
            self.calls + other.calls,
            self.tokens + other.tokens,
            self.usd + other.usd,
            self.requests_sent + other.requests_sent,
            self.requests_replayed + other.requests_replayed,
            tuple(sorted({*self.unpriced, *other.unpriced})),
        )


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    started: str  # ISO 8601, UTC
    user: str
    commit: str | None
    status: RunStatus = "running"
    suites: tuple[SuiteRun, ...] = ()
    policy: Mapping[str, Any] | None = None
    policy_path: str | None = None
    baseline_id: str | None = None
    resume_key: str | None = None  # names the outputs that --oloproof-resume may reuse
    spend: Spend = field(default_factory=Spend)
    notes: tuple[str, ...] = ()  # such as why the cache was dropped
    # How the rest of the pytest session ended, such as with an ordinary test that failed.
    session_exit_code: int = 0
    session_problem: str | None = None

    def find_case(self, name: str, suite: str | None = None) -> tuple[SuiteRun, Case]:
        """By its id, or by a part of it that no other case has."""
        cases = [(s, case) for s in self.suites if suite in (None, s.name) for case in s.cases]
        found = [each for each in cases if each[1].id == name]
        found = found or [each for each in cases if name == f"{each[1].group_id}-{each[1].id}"]
        found = found or [each for each in cases if name in each[1].id]
        if len(found) == 1:
            return found[0]
        choices = listing(f"{case.id} (--suite {owner.name})" for owner, case in found)
        raise ConfigError(f"could be {choices}" if found else "this run has no such case", key=name)
