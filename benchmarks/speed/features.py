"""Each feature through the interfaces that people use, at a usual size and at ten times that.

The model is a server on loopback, and its replies are replayed.
"""

import json
import random
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from timing import COMMAND, GATE, page_seconds, row, table, timed

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from fake_models import Say, serving_models

_SIZES = (300, 3000)
_APP = """
def echo(given):
    return given

def guess(given, wrong_every):
    return "wrong" if given % wrong_every == 0 else given

def speak(scenario, history):
    return f"Question {len(history)} about order {scenario}"

def reply(message, history):
    return f"Booked, after {len(history)} turns: {message}"

def act(order):
    import requests

    messages = [{"role": "system", "content": "Help with orders. " * 100}]
    messages.append({"role": "user", "content": str(order)})
    while True:
        sent = requests.post("URL/chat/completions", json={"model": "agent", "messages": messages})
        messages.append(said := sent.json()["choices"][0]["message"])
        if not said["tool_calls"]:
            return said["content"]
        messages.append({"role": "tool", "tool_call_id": "call_0", "content": "delivered"})
"""
_INLINE = """
import pytest
import app
from pytest_oloproof import evaluator, {classes}

{fixtures}

@pytest.mark.oloproof(**{keys!r})
def test_feature({criteria}):
    pass
"""
_EXACT = {"type": "exact_match"}
_FLOOR = {"id": "floor", "metric": "right", "min": 0.7}
_ECHO = {"system": {"callable": "app:echo"}}


@dataclass(frozen=True)
class _Job:
    """A suite. Where its system is `echo`, each case's input is the output to grade."""

    pairs: list[tuple[Any, Any]]  # each case's input and expected value
    evaluators: dict[str, dict[str, Any]]
    keys: dict[str, Any] = field(default_factory=_ECHO.copy)
    rule: dict[str, Any] = field(default_factory=_FLOOR.copy)
    dataset: str = "cases.jsonl"
    asks_a_model: bool = False
    labels: int = 0


def _agent(size: int, url: str) -> _Job:
    pairs = [(n, [{"name": "look_up", "arguments": {"order": str(n)}}]) for n in range(size)]
    checks = {"right": {"type": "tool_calls"}, "brief": {"type": "tool_limits", "max_calls": 3}}
    keys = {"system": {"callable": "app:act"}, "replay": {"hosts": ["127.0.0.1"]}}
    return _Job(pairs, checks, keys, asks_a_model=True)


def _any_order(size: int, url: str) -> _Job:
    """The cases stay at 50, and each makes a tenth of `size` calls to one tool."""
    calls = [{"name": "look_up", "arguments": {"order": n}} for n in range(size // 10)]
    pairs = [(random.Random(n).sample(calls, len(calls)), calls) for n in range(50)]
    check = {"type": "tool_calls", "field": "*", "match": "any_order", "arguments": "subset"}
    return _Job(pairs, {"right": check})


def _simulated(size: int, url: str) -> _Job:
    keys = {"system": {"callable": "app:reply"}, "user": {"callable": "app:speak", "max_turns": 5}}
    return _Job([(n, "Booked") for n in range(size)], {"right": {"type": "contains"}}, keys)


def _retrieval(size: int, url: str) -> _Job:
    def pair(n: int) -> tuple[Any, Any]:
        found = [f"d{each}" for each in random.Random(n).sample(range(30), 20)]
        answer = f"As [{found[0]}] says, the fee for order {n} comes to {n % 90}"
        return {"found": found, "answer": answer}, {"found": ["d1"], "answer": f"It is {n % 90}"}

    checks = {name: {"type": name, "field": "found"} for name in ("recall", "mrr", "ndcg")}
    checks["found"] = {"type": "hit_rate", "field": "found"}
    checks["right"] = {"type": "numeric", "field": "answer"}
    checks["words"] = {"type": "token_f1", "field": "answer"}
    checks["cites"] = {"type": "citations", "field": "answer", "context_field": "found"}
    return _Job(list(map(pair, range(size))), checks)


def _judged(size: int, url: str) -> _Job:
    judge = {"type": "rubric_judge", "rubric": "relevant", "model": "judge"}
    judge |= {"provider": "openai_compatible", "base_url": url}
    pairs = [(f"Order {n} is on its way.", None) for n in range(size)]
    return _Job(pairs, {"right": judge}, asks_a_model=True, labels=100)


def _leaderboard(size: int, url: str) -> _Job:
    systems = [
        {"name": f"m{every}", "callable": "app:guess", "config": {"wrong_every": every}}
        for every in (3, 7, 15, 20)
    ]
    rule = {"id": "near", "metric": "right", "kind": "non_inferiority", "margin": 0.1}
    pairs = [(n, n) for n in range(size)]
    return _Job(pairs, {"right": _EXACT}, {"systems": systems}, rule | {"against": "m20"})


def _predictive(size: int, url: str) -> _Job:
    draw = random.Random(0).random
    scores = [draw() for _ in range(size)]
    pairs = [({"label": score > 0.5, "score": score}, draw() < score) for score in scores]
    rule = _FLOOR | {"metric": "predictive.roc_auc"}
    return _Job(pairs, {}, _ECHO | {"predictive": {"positive": True}}, rule)


def _classes(size: int, url: str) -> _Job:
    """There is a class for every 20 cases, so ten times the size has ten times the classes."""
    count, draw = size // 20, random.Random(0)
    labels = [f"c{n % count}" for n in range(size)]
    guesses = [each if draw.random() < 0.9 else draw.choice(labels) for each in labels]
    pairs = [({"label": guesses[n], "number": n}, labels[n]) for n in range(size)]
    metrics = [{"id": "intent", "type": "classification", "criterion": "right"}]
    rule = _FLOOR | {"metric": "intent.macro_f1"}
    return _Job(pairs, {"right": _EXACT | {"field": "label"}}, _ECHO | {"metrics": metrics}, rule)


def _from_file(name: str) -> Callable[[int, str], _Job]:
    return lambda size, url: _Job(
        [(f"text {n}", f"text {n}") for n in range(size)], {"right": _EXACT}, dataset=name
    )


_FEATURES = {
    "agent, two replayed requests a case": _agent,
    "tool calls in any order": _any_order,
    "simulated user, five turns": _simulated,
    "seven text and retrieval evaluators": _retrieval,
    "replayed judge with 100 labels": _judged,
    "leaderboard of four, `against`": _leaderboard,
    "predictive metrics": _predictive,
    "F1 of many classes": _classes,
    "Parquet": _from_file("cases.parquet"),
    "xlsx": _from_file("cases.xlsx"),
}


def _answer_as_model(request: Any) -> Any:
    if request.body["model"] == "judge":
        return json.dumps({"reasoning": "It answers the question.", "verdict": "pass"})
    last = request.body["messages"][-1]
    if last["role"] == "tool":
        return "It was delivered. " * 20
    return Say(tool_calls=[("look_up", {"order": last["content"]})])


def _write_dataset(path: Path, pairs: list[tuple[Any, Any]]) -> None:
    rows = [{"id": f"c{n}", "input": i, "expected": e} for n, (i, e) in enumerate(pairs)]
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        for cells in [rows[0].keys(), *(each.values() for each in rows)]:
            book.active.append(list(cells))
        book.save(path)
    else:
        path.write_text("".join(json.dumps(each) + "\n" for each in rows))


def _inline_source(job: _Job, keys: dict[str, Any]) -> str:
    classes, fixtures = {"Case"}, []
    for criterion, options in job.evaluators.items():
        classes.add(name := options["type"].title().replace("_", ""))
        given = {key: value for key, value in options.items() if key != "type"}
        fixtures.append(f"{criterion} = evaluator({name}(**{given!r}))")
    return _INLINE.format(
        classes=", ".join(classes),
        fixtures="\n".join(fixtures),
        keys=keys,
        criteria=", ".join(job.evaluators),
    )


def _write_project(job: _Job, scratch: Path, url: str, *, inline: bool) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    keys = job.keys | {"dataset": job.dataset}
    evaluators = [each | {"criterion": name} for name, each in job.evaluators.items()]
    files = {
        "pytest.ini": "[pytest]\n",
        "app.py": _APP.replace("URL", url),
        "release.yaml": yaml.safe_dump({"rules": [job.rule]}),
    }
    if inline:
        files["test_feature.py"] = _inline_source(job, keys)
    else:
        files["oloproof.yaml"] = yaml.safe_dump(keys | {"project": "p", "evaluators": evaluators})
    for name, text in files.items():
        (folder / name).write_text(text)
    _write_dataset(folder / job.dataset, job.pairs)
    return folder


def _time_interfaces(job: _Job, scratch: Path, model: Any) -> dict[str, float]:
    def run(folder: Path) -> float:
        if job.asks_a_model:
            timed(folder, *GATE)  # records the replies
        if job.labels:
            timed(folder, COMMAND, "review", f"--sample={job.labels}", typed="g\n" * job.labels)
        model.take()
        seconds = timed(folder, *GATE, expect=(0, 1, 3)).seconds
        assert not model.take(), "a request was sent, so this is not the time of replay"
        return seconds

    url = f"{model.url}/v1"
    folder = _write_project(job, scratch, url, inline=False)
    return {
        "Suite file": run(folder),
        "Inline": run(_write_project(job, scratch, url, inline=True)),
        "`gate --json`": timed(folder, COMMAND, "gate", "--json").seconds,
        "`report --traces`": timed(folder, COMMAND, "report", "--traces").seconds,
        "UI": page_seconds(folder, "run?id=latest"),
    }


def features(options: Namespace, scratch: Path) -> None:
    with serving_models() as model:
        model.say, url = _answer_as_model, f"{model.url}/v1"
        for number, (name, make) in enumerate(_FEATURES.items()):
            usual, large = (_time_interfaces(make(n, url), scratch, model) for n in _SIZES)
            if number == 0:
                table(f"Features, seconds at {_SIZES[0]} / {_SIZES[1]:,}", ["Feature", *usual])
            row(name, *(f"{usual[way]:.2f} / {large[way]:.2f}" for way in usual))
