"""`gate`, `compare`, `plan` and `report`: stored results decided again, with no call."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_oloproof.cli.output import show, show_json
from pytest_oloproof.deciding import own_baseline, verdict_as_run, verdict_of
from pytest_oloproof.errors import ConfigError, shown_path
from pytest_oloproof.files.atomic import write_atomically
from pytest_oloproof.gate.planning import Outlook, outlook
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.run import Run
from pytest_oloproof.report import formats, numbers, terminal
from pytest_oloproof.report.advice import UNSAVED, advice, problems
from pytest_oloproof.report.data import json_report
from pytest_oloproof.report.lines import Line, wrapped
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.saved import save_run
from pytest_oloproof.store.shards import merged


def gate(options: argparse.Namespace) -> int:
    verdict = _gated(options.runs, options)
    if options.save:
        save_run(verdict.run, Path(options.save))
        verdict = replace(verdict, saved_as=options.save)
    tell(verdict, options)
    return verdict.exit_code


def compare(options: argparse.Namespace) -> int:
    project = Project(options.folder)
    run = _whole_run(project, [options.run])
    policy = _policy(project, run, options).comparisons_only()
    verdict = verdict_of(project, run, policy, project.find(options.baseline))
    if not verdict.pairings:
        raise ConfigError("the two runs have no suite in common", key=options.baseline)
    tell(verdict, options)
    if not policy.rules and not options.json:
        show([Line("There is no comparison rule, so nothing was decided.")])
    return verdict.exit_code


def plan(options: argparse.Namespace) -> int:
    verdict = _gated([options.named_run or options.run], options)
    plans = [
        (each, outlook(each, verdict.policy.min_clusters, with_power=True))
        for each in verdict.decisions
        if not each.decided
    ]
    if options.json:
        show_json(
            {"run_id": verdict.run.id, "plans": [_plan_data(*each, verdict) for each in plans]}
        )
    else:
        lines = [line for each in plans for line in _plan_lines(*each, verdict)]
        lines += [line for problem in problems(verdict) for line in wrapped(problem)]
        show(lines or [Line("Every rule is decided.")])
    return 0


def report(options: argparse.Namespace) -> int:
    project = Project(options.folder)
    verdict = _named(verdict_as_run(project, project.find(options.run)), options.run)
    write_atomically(Path(options.output), formats.rendered("html", verdict))
    show([Line(f"Wrote {shown_path(options.output)}")])
    return 0


def tell(verdict: Verdict, options: argparse.Namespace) -> None:
    verdict = _named(verdict, getattr(options, "run", ""))
    for kind in ("markdown", "html"):
        if path := getattr(options, kind, None):
            write_atomically(Path(path), formats.rendered(kind, verdict))
    if options.json:
        show_json(json_report(verdict))
    else:
        show(terminal.summary(verdict, options.folder))


def _gated(names: list[str], options: argparse.Namespace) -> Verdict:
    project = Project(options.folder)
    run = _whole_run(project, names)
    if not (policy := _policy(project, run, options)).rules:
        raise ConfigError("there is no release.yaml here; name a policy", key="--policy")
    baseline = project.find(options.baseline) if options.baseline else own_baseline(project, run)
    verdict = verdict_of(project, run, policy, baseline)
    if len(names) > 1:
        return replace(verdict, saved_as=UNSAVED)
    return _named(verdict, names[0])


def _whole_run(project: Project, names: list[str]) -> Run:
    """Even one file is taken as a shard, since it may be all that is left of several."""
    shards = [(name, project.find(name)) for name in names]
    return merged(shards) if names[1:] or Path(names[0]).is_file() else shards[0][1]


def _named(verdict: Verdict, given: str) -> Verdict:
    return replace(verdict, saved_as=given) if Path(given).is_file() else verdict


def _policy(project: Project, run: Run, options: argparse.Namespace) -> Policy:
    """The run's policy as it is today, or as it was if the file has gone. Never another."""
    path = Path(options.policy or project.folder / (run.policy_path or "release.yaml"))
    return Policy.load(path) if options.policy or path.is_file() else Policy.of(run.policy)


def _plan_data(decision: Decision, ahead: Outlook | None, verdict: Verdict) -> dict[str, Any]:
    about = {"rule": decision.rule.id, "state": decision.state, "advice": advice(decision, verdict)}
    return about | (ahead._asdict() | {"more": ahead.more} if ahead else {})


def _plan_lines(decision: Decision, ahead: Outlook | None, verdict: Verdict) -> Iterator[Line]:
    rule, found = decision.rule, decision.estimate
    yield Line(f"{rule.id}  {rule.metric}  {decision.state}", "bold")
    yield Line(f"  {numbers.figure_and_bounds(found)}; needs {numbers.requirement(rule, found)}")
    have = f"It has {ahead.have:,} {ahead.unit}. " if ahead else ""
    yield from wrapped(have + advice(decision, verdict), "  ")
    if ahead and ahead.to_pass_likely:
        likely = f"{ahead.to_pass_likely:,} {ahead.unit} in all"
        yield from wrapped(f"For an 80% chance of PASS, plan on {likely}.", "  ")
