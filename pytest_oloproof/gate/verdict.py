"""The one function from results and a policy to a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from pytest_oloproof.errors import listing
from pytest_oloproof.gate.agreement import Agreement, agreement
from pytest_oloproof.gate.binding import BoundRule, bind
from pytest_oloproof.gate.classification import Classifier, Confusion
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.metrics import Metric, metrics_of
from pytest_oloproof.gate.pairing import Pairing, counterpart
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.study import Study
from pytest_oloproof.model.rating import Place, Rating, applicable, overridden
from pytest_oloproof.model.run import Run, SuiteRun

_EXIT_CODES = {"PASS": 0, "FAIL": 1, "INSUFFICIENT_EVIDENCE": 3, "MANUAL_REVIEW": 4}
_PRECEDENCE = (2, 1, 5, 4, 3, 0)


def worst_exit_code(*codes: int) -> int:
    return min((0, *codes), key=_PRECEDENCE.index)


class Flips(NamedTuple):
    suite: str
    criterion: str
    fixed: list[str]
    broken: list[str]


@dataclass(frozen=True, eq=False)
class Verdict:
    """What only some reports show is worked out when they ask for it."""

    run: Run  # as the evaluators left it; `suites` has people's ratings in it
    baseline: Run | None
    policy: Policy
    studies: Mapping[str, Study]
    bound_rules: list[BoundRule]
    decisions: list[Decision]
    ratings: Mapping[str, Mapping[Place, Rating]]  # by suite
    agreements: list[Agreement]
    # How the rest of the pytest session ended, and why.
    session_exit_code: int = 0
    session_problem: str | None = None
    saved_as: str | None = None  # the file that commands must name, where the store lacks the run

    @property
    def suites(self) -> list[SuiteRun]:
        return [study.suite for study in self.studies.values()]

    @cached_property
    def gaps(self) -> list[str]:
        """What the run lacks, a sentence each."""
        gaps = [] if self.run.status == "finished" else [_UNFINISHED[self.run.status]]
        for study in self._gated_studies:
            suite = study.suite
            if absent := [suite.cases[row].id for row in study.unanswered()]:
                gaps.append(
                    f"{len(absent):,} of {len(suite.cases):,} cases of {suite.name} did not run: "
                    f"{listing(absent, most=3)}."
                )
        return gaps

    @property
    def complete(self) -> bool:
        """A run that `block_on_partial_run: false` lets through has no gaps, but is not this."""
        return not self.gaps and not any(study.let_go.any() for study in self._gated_studies)

    @property
    def exit_code(self) -> int:
        blocking = (_EXIT_CODES[each.state] for each in self.decisions if each.blocking)
        partial = 5 if self.policy.rules and self.gaps else 0
        return worst_exit_code(self.session_exit_code, partial, *blocking)

    @property
    def action(self) -> Literal["ALLOW", "WARN", "BLOCK"]:
        if self.exit_code:
            return "BLOCK"
        return "WARN" if any(d.state in self.policy.warn_on for d in self.decisions) else "ALLOW"

    def gates(self, suite: str, metric: Metric) -> bool:
        """Whether a rule names this metric, or one that is made from this criterion."""
        return any(
            metric.name in (each.metric.name, *(part.name for part in each.metric.criteria))
            for each in self.bound_rules
            if each.suite.name == suite
        )

    @cached_property
    def metrics(self) -> list[Estimate]:
        return [study.estimate(metric, study.views[-1]) for study, metric in self._metrics]

    @cached_property
    def differences(self) -> list[Estimate]:
        return [
            study.estimate(metric, study.views[-1], against_baseline=True)
            for study, metric in self._metrics
            if study.comparable(metric)
            and (not metric.per_class or self.gates(study.suite.name, metric))
        ]

    @cached_property
    def slices(self) -> list[Estimate]:
        return [
            found
            for study, metric in self._metrics
            for found in self.sliced(study.suite.name, metric)
        ]

    def sliced(self, suite: str, metric: Metric) -> list[Estimate]:
        study = self.studies[suite]
        return [
            study.estimate(metric, study.views[-1], f"slice/{key}={value}")
            for key in (() if metric.per_class else study.suite.slices)
            for value in study.table.slices(key)
        ]

    @property
    def pairings(self) -> list[Pairing]:
        return [study.pairing for study in self.studies.values() if study.pairing]

    @cached_property
    def flips(self) -> list[Flips]:
        return [
            Flips(study.suite.name, metric.name, *study.flips(metric))
            for study, metric in self._metrics
            if study.suite.criterion(metric.name) and study.comparable(metric)
        ]

    @cached_property
    def confusions(self) -> list[Confusion]:
        return [
            Classifier(criterion).confusion(study.table, study.views[-1].rows, declared["id"])
            for study in self.studies.values()
            for declared in study.suite.metrics
            if declared["type"] == "classification"
            and (criterion := study.suite.criterion(declared["criterion"]))
        ]

    @property
    def _gated_studies(self) -> list[Study]:
        gated = {each.suite.name for each in self.bound_rules} or self.studies
        return [study for name, study in self.studies.items() if name in gated]

    @cached_property
    def _metrics(self) -> list[tuple[Study, Metric]]:
        named = {(b.suite.name, b.metric.name): b.metric for b in self.bound_rules}
        return [
            (study, metric)
            for name, study in self.studies.items()
            for metric in (
                metrics_of(study.suite) | {m: each for (s, m), each in named.items() if s == name}
            ).values()
        ]


_UNFINISHED = {
    "running": "The run has not finished.",
    "interrupted": "The run was interrupted.",
    "failed": "The run stopped on an error.",
}


def decide(
    run: Run, policy: Policy, baseline: Run | None, ratings: Mapping[str, Rating]
) -> Verdict:
    """The baseline must have been judged by the same evaluators wherever a rule compares."""
    applied = {suite.name: applicable(suite, ratings) for suite in run.suites}
    studies = {}
    for suite in run.suites:
        if theirs := counterpart(suite, run.suites, baseline):
            theirs = overridden(theirs, applicable(theirs, ratings))
        studies[suite.name] = Study(overridden(suite, applied[suite.name]), theirs, policy)
    agreements = [
        agreement(suite, criterion, ratings, policy)
        for suite in run.suites
        for criterion in suite.criteria
        if criterion.is_model_judge
    ]
    doubted = {(each.suite, each.criterion) for each in agreements if not each.validated}
    # A run that died before its plan was stored has nothing for rules to bind to.
    bound_rules = bind(policy, run.suites) if run.suites or run.status == "finished" else []
    decisions = [
        studies[suite.name].decide(
            rule,
            metric,
            validated=all((suite.name, c.name) not in doubted for c in metric.criteria),
        )
        for rule, suite, metric in bound_rules
    ]
    return Verdict(run, baseline, policy, studies, bound_rules, decisions, applied, agreements)
