"""`review`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_oloproof.cli.output import show, show_json
from pytest_oloproof.cli.verdicts import tell
from pytest_oloproof.errors import ConfigError, listing
from pytest_oloproof.project import Project
from pytest_oloproof.report import cases
from pytest_oloproof.report.lines import Line
from pytest_oloproof.results import Run
from pytest_oloproof.review import Entry, Review
from pytest_oloproof.suite.labels import load_labels

_KEYS = "[g]ood, [b]ad, [a]ccept as ground truth, [A] for its group, [s]kip, [u]ndo, [q]uit"
_BLIND_KEYS = "[g]ood, [b]ad, [u]ndo, [q]uit"  # no skipping: it would unbalance the sample


def review(options: argparse.Namespace) -> int:
    project = Project(options.folder)
    run = project.find(options.run)
    desk = Review(project, run, options.by)
    acting = options.good or options.bad or options.accept_output or options.undo
    if bool(options.case) != acting:
        raise ConfigError("give `--case ID` with one of --good, --bad, --accept-output and --undo")
    if options.labels:
        labels = load_labels(Path(options.labels), options.column)
        applied = desk.import_labels(labels, options.criterion)
        _say(options, f"Imported {applied:,} of {len(labels):,} labels.")
    elif options.case:
        _act(desk, _chosen(desk, run, options), options)
    elif options.json:
        show_json([_data(each, blind=bool(options.sample)) for each in _waiting(desk, options)])
        return 0
    else:
        _walk(desk, _waiting(desk, options), blind=bool(options.sample))
    tell(desk.verdict(), options)
    return 0


def _waiting(desk: Review, options: argparse.Namespace) -> list[Entry]:
    if not options.sample:
        return desk.pending(options.criterion)
    drawn = desk.sample(options.sample, options.criterion)
    return [each for each in drawn if not (each.rating and each.rating.judge)]


def _chosen(desk: Review, run: Run, options: argparse.Namespace) -> list[Entry]:
    suite, case = run.find_case(options.case, options.suite)
    pool = (
        desk.sample(options.sample, options.criterion)
        if options.sample
        else desk.entries(options.criterion)
    )
    entries = [
        each
        for each in pool
        if each.suite is suite and each.case is case
        if options.replicate in (None, each.result.replicate)
    ]
    # With several criteria, the one that awaits a person is the one that is meant.
    meant = [e for e in entries if (e.rating if options.undo else e.judgment.status == "pending")]
    entries = meant or entries
    if not entries:
        problem = "it is not in the sample" if options.sample else "it has no output to rate"
        raise ConfigError(problem, key=case.id)
    if len(names := {each.criterion.name for each in entries}) > 1:
        raise ConfigError(f"say which of {listing(sorted(names))} with --criterion", key=case.id)
    if len({each.key for each in entries}) > 1:
        raise ConfigError("its replicates differ; say which with --replicate", key=case.id)
    return entries[:1]


def _act(desk: Review, entries: list[Entry], options: argparse.Namespace) -> None:
    if options.undo:
        desk.take_back(entries)
    elif options.accept_output:
        changed = desk.accept_output(entries[0], whole_group=options.group)
        _say(options, f"Updated the ground truth of {listing(changed)}.")
    else:
        desk.rate(entries, options.good, options.note, blind=bool(options.sample))


def _walk(desk: Review, entries: list[Entry], *, blind: bool) -> None:
    at = 0
    while at < len(entries):
        entry = entries[at]
        show(_shown(entry, f"{at + 1} of {len(entries)}", blind=blind))
        try:
            answer = input(f"{_BLIND_KEYS if blind else _KEYS}\nA note may follow the letter: ")
        except EOFError:
            break
        key, _, note = answer.strip().partition(" ")
        if key == "q":
            break
        if key in ("g", "b"):
            desk.rate([entry], key == "g", note.strip(), blind=blind)
        elif key == "u" and at:
            at -= 1
            desk.take_back([entries[at]])
            continue
        elif key in ("a", "A") and not blind:
            try:
                desk.accept_output(entry, whole_group=key == "A")
            except ConfigError as error:
                show([Line(str(error), "red")])
                continue
        elif key != "s" or blind:
            continue
        at += 1
    show([Line()] if entries else [Line("Nothing awaits review."), Line()])


def _shown(entry: Entry, place: str, *, blind: bool) -> Iterator[Line]:
    yield Line()
    yield Line(f"{place}: {cases.title(entry.suite, entry.case, entry.result)}", "bold")
    yield from cases.case_lines(entry.case)
    yield from cases.output_lines(entry.result)
    if blind:
        rubric = entry.criterion.definition["rubric_text"]
        yield from map(Line, f"{entry.criterion.name}: {rubric}".splitlines())
    else:
        yield from cases.judgment_lines(entry.criterion.name, entry.judgment)


def _data(entry: Entry, *, blind: bool) -> dict[str, Any]:
    asked = {"criterion": entry.criterion.name, "replicate": entry.result.replicate}
    said = {} if blind else {"explanation": entry.judgment.explanation}
    output = {"output": entry.result.execution.output}
    return cases.case_data(entry.suite, entry.case) | asked | output | said


def _say(options: argparse.Namespace, text: str) -> None:
    if not options.json:
        show([Line(text), Line()])
