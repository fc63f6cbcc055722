"""One job, written out for each tool and each interface.

A keyword router with three cheap checks: the right queue, a JSON Schema, and no card number.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

SCHEMA = {
    "type": "object",
    "required": ["queue", "reply"],
    "properties": {"queue": {"type": "string"}, "reply": {"type": "string"}},
    "additionalProperties": False,
}
CARD = r"\b\d{4} \d{4} \d{4} \d{4}\b"

APP = """
import asyncio, random, time

def route(ticket):
    text = ticket["text"]
    queue = "billing" if "invoice" in text or {extra} else "general"
    return {{"queue": queue, "reply": "We are on it." + {padding}}}

def wait_and_route(ticket):
    time.sleep(0.1)
    return route(ticket)

async def await_and_route(ticket):
    await asyncio.sleep(0.1)
    return route(ticket)

async def converse(ticket, history):
    return await await_and_route(ticket)
"""

INLINE = f"""
import pytest
import app
from pytest_oloproof import ExactMatch, JsonSchema, Regex, evaluator

right = evaluator(ExactMatch(field="queue"))
well_formed = evaluator(JsonSchema(schema={SCHEMA!r}))
no_card = evaluator(Regex(field="reply", pattern={CARD!r}, pass_if="no_match"))

@pytest.mark.oloproof(dataset="cases.jsonl", system=SYSTEM)
def test_router(right, well_formed, no_card):
    pass
"""

MARKED = """
import json, pytest
from app import route

CASES = [json.loads(line) for line in open("cases.jsonl")]

@pytest.mark.oloproof(criterion="right")
@pytest.mark.parametrize("row", CASES)
def test_router(row):
    assert route(row["input"])["queue"] == row["expected"]["queue"]
"""

MARKED_WAITING = MARKED.replace("import route", "import wait_and_route as route").replace(
    'criterion="right"', 'criterion="right", concurrency=32'
)

EMPTY = """
import pytest

@pytest.mark.parametrize("number", range({cases}))
def test_nothing(number):
    pass
"""

_CHECKS = f"""
import asyncio, json, re
import app
from jsonschema import Draft202012Validator

ROWS = [json.loads(line) for line in open("cases.jsonl")]
is_valid, card = Draft202012Validator({SCHEMA!r}).is_valid, re.compile({CARD!r})

def checks(output, expected):
    return {{
        "right": output["queue"] == expected["queue"],
        "well_formed": is_valid(output),
        "no_card": card.search(output["reply"]) is None,
    }}
"""

PLAIN_LOOP = f"""{_CHECKS}
async def main():
    limit = asyncio.Semaphore(32)

    async def judged(row):
        async with limit:
            return checks(await app.await_and_route(row["input"]), row["expected"])

    print(sum(each["right"] for each in await asyncio.gather(*map(judged, ROWS))))

asyncio.run(main())
"""

CONVERSATION_LOOP = f"""{_CHECKS}
async def main():
    limit, groups = asyncio.Semaphore(32), {{}}
    for row in ROWS:
        groups.setdefault(row["group_id"], []).append(row)

    async def judged(turns):
        history, found = [], []
        async with limit:
            for row in turns:
                output = await app.converse(row["input"], history)
                history.append({{"input": row["input"], "output": output}})
                found.append(checks(output, row["expected"]))
        return found

    print(len(await asyncio.gather(*map(judged, groups.values()))))

asyncio.run(main())
"""

PYDANTIC_EVALS = f"""{_CHECKS}
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

class Checks(Evaluator):
    def evaluate(self, context):
        return checks(context.output, context.expected_output)

cases = [Case(name=r["id"], inputs=r["input"], expected_output=r["expected"]) for r in ROWS]
dataset = Dataset(name="router", cases=cases, evaluators=[Checks()])
print(dataset.evaluate_sync(app.route, progress=False).averages().assertions)
"""


@dataclass(frozen=True)
class Workload:
    cases: int
    miss_every: int = 10
    reply_bytes: int = 0
    prose: bool = False  # long replies are words, and not hex digits
    extra_criteria: int = 0
    slices: int = 0
    turns: int = 0  # of each conversation

    def suite_file(self, scratch: Path, **keys: Any) -> Path:
        folder = self._project(scratch)
        evaluators: list[dict[str, Any]] = [
            {"type": "exact_match", "criterion": "right", "field": "queue"},
            {"type": "json_schema", "criterion": "well_formed", "field": None, "schema": SCHEMA},
        ]
        for name in ["no_card", *(f"extra_{n}" for n in range(self.extra_criteria))]:
            regex = {"type": "regex", "field": "reply", "pattern": CARD, "pass_if": "no_match"}
            evaluators.append({**regex, "criterion": name})
        suite = {
            "version": 1,
            "project": "router",
            "dataset": "cases.jsonl",
            "system": {"name": "router", "version": "first", "callable": "app:route"},
            "evaluators": evaluators,
            **({"slices": ["metadata.topic"]} if self.slices else {}),
        }
        (folder / "oloproof.yaml").write_text(yaml.safe_dump(suite | keys))
        return folder

    def test_file(self, scratch: Path, source: str, system: str = "app.route") -> Path:
        folder = self._project(scratch, counted=source is INLINE)
        (folder / "test_router.py").write_text(source.replace("SYSTEM", system))
        return folder

    def improve(self, folder: Path) -> None:
        """Make the system a second version, which gets some of the misses right."""
        self._write_app(folder, extra='("charge" in text and text[-2] in "13579")')
        suite = folder / "oloproof.yaml"
        suite.write_text(suite.read_text().replace("version: first", "version: second"))

    def _project(self, scratch: Path, counted: bool = True) -> Path:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        rows = (json.dumps(self._row(number)) for number in range(self.cases))
        (folder / "cases.jsonl").write_text("\n".join(rows) + "\n")
        (folder / "pytest.ini").write_text("[pytest]\n")
        self._write_app(folder, extra="False")
        rules: list[dict[str, Any]] = [{"id": "floor", "metric": "right", "min": 0.7}]
        for name in ("well_formed", "no_card") if counted else ():
            rules.append({"id": name, "metric": name, "kind": "observed_count", "max_failures": 0})
        no_worse = {"id": "no-worse", "metric": "right", "kind": "non_inferiority", "margin": 0.1}
        weighting = {"cluster_weighting": "group"} if self.turns else {}
        for file, listed in ("release.yaml", rules), ("compare.yaml", [no_worse]):
            (folder / file).write_text(yaml.safe_dump({"version": 1, "rules": listed} | weighting))
        return folder

    def _write_app(self, folder: Path, extra: str) -> None:
        padding = f"random.Random(text).randbytes({self.reply_bytes // 2}).hex()"
        if self.prose:
            start = f"(at := random.Random(text).randrange(len(PROSE) - {self.reply_bytes}))"
            padding = f"PROSE[{start} : at + {self.reply_bytes}]"
        source = APP.format(extra=extra, padding=padding if self.reply_bytes else '""')
        if self.prose:  # Python's own help texts
            source += "\nfrom pydoc_data.topics import topics\nPROSE = ' '.join(topics.values())\n"
        (folder / "app.py").write_text(source)

    def _row(self, number: int) -> dict[str, Any]:
        if (number + 1) % self.miss_every == 0:
            text, queue = "I do not know this charge on order", "billing"
        elif number % 4 < 2:
            text, queue = "Please send the invoice for order", "billing"
        else:
            text, queue = "I have a question about order", "general"
        row = {"id": f"t{number}", "input": {"text": f"{text} {number}"}}
        if self.turns:
            row["group_id"] = f"talk{number // self.turns}"
        topic = {"metadata": {"topic": f"topic-{number % self.slices}"}} if self.slices else {}
        return {**row, "expected": {"queue": queue}, **topic}
