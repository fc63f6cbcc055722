"""`review`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_oloproof.cli.output import show, show_json
from pytest_oloproof.cli.verdicts import tell
from pytest_oloproof.datasets.labels import load_labels
from pytest_oloproof.errors import ConfigError, listing
from pytest_oloproof.report import cases
from pytest_oloproof.report.lines import Line
from pytest_oloproof.review.session import Entry, Review
from pytest_oloproof.store.project import Project

_KEYS = "[g]ood, [b]ad, [a]ccept as ground truth, [A] for its group, [s]kip, [u]ndo, [q]uit"
_BLIND_KEYS = "[g]ood, [b]ad, [u]ndo, [q]uit"  # no skipping: it would unbalance the sample


def review(options: argparse.Namespace) -> int:
    project = Project(options.folder)
    desk = Review(project, project.find(options.run), options.by)
    acting = options.good or options.bad or options.accept_output or options.undo
    if bool(options.case) != acting:
        raise ConfigError("give `--case ID` with one of --good, --bad, --accept-output and --undo")
    if options.group and not options.accept_output:
        raise ConfigError("goes with --accept-output", key="--group")
    if options.sample == 0:
        raise ConfigError("must be at least 1", key="--sample")
    if options.labels:
        labels = load_labels(Path(options.labels), options.column)
        applied = desk.import_labels(labels, options.criterion)
        _say(options, f"Imported {applied:,} of {len(labels):,} labels.")
    elif options.case:
        _act(desk, options)
        if options.sample and not options.json:  # a verdict now would show what the judge said
            show([Line(f"{len(_waiting(desk, options)):,} of the sample still to rate.")])
            desk.verdict()
            return 0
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
    return [each for each in drawn if not each.is_sampled]


def _act(desk: Review, options: argparse.Namespace) -> None:
    place = options.case, options.suite, options.replicate, options.criterion
    entry = desk.find(*place, sample=options.sample)
    if options.undo:
        if entry.rating is None:
            raise ConfigError("it has no rating to take back", key=entry.case.id)
        desk.take_back(entry)
        _say(options, f"Took back the rating of {entry.case.id}.")
    elif options.accept_output:
        changed = desk.accept_output(entry, options.note, whole_group=options.group)
        _say(options, _updated(changed))
    else:
        desk.rate(entry, options.good, options.note, blind=bool(options.sample))
        _say(options, f"Rated {entry.case.id} {'Good' if options.good else 'Bad'}.")


def _updated(ids: list[str]) -> str:
    return f"Updated the ground truth of {listing(ids)}."


def _walk(desk: Review, entries: list[Entry], *, blind: bool) -> None:
    at = 0
    rated: list[int] = []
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
        if key == "u" and rated:
            at = rated.pop()
            desk.take_back(entries[at])
        elif key == "s" and not blind:
            at += 1
        elif key in ("g", "b") or (key in ("a", "A") and not blind):
            try:
                if key in ("g", "b"):
                    desk.rate(entry, key == "g", note.strip(), blind=blind)
                else:
                    changed = desk.accept_output(entry, note.strip(), whole_group=key == "A")
                    show([Line(_updated(changed))])
            except ConfigError as error:
                show([Line(str(error), "red")])
            else:
                rated.append(at)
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
