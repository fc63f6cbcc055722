"""What a worker tells the controller, redacted.

Between processes it is ASCII JSON, the one thing that xdist carries safely.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.model.run import Result, Spend, SuiteKey, SuiteRun
from pytest_oloproof.model.values import compact
from pytest_oloproof.store import codec

Message = str | tuple[SuiteKey, Result]


def result_message(suite: SuiteKey, result: Result, secrets: Secrets, *, is_local: bool) -> Message:
    """A controller in this process is handed the result itself, unless it needs redacting."""
    text = compact([suite, row := codec.result_row(result)])
    if secrets.appear_in(text):
        return compact(secrets.hidden([suite, row]))
    return (suite, result) if is_local else text


def skip_message(suite: SuiteKey, case_id: str, secrets: Secrets) -> str:
    return secrets.safe_json([suite, case_id])


def read_message(message: Message) -> tuple[SuiteKey, Result | str]:
    """The suite, and a result or the id of a case that the user skipped."""
    if not isinstance(message, str):
        return message
    (name, system), row = json.loads(message)
    return (name, system), row if isinstance(row, str) else codec.result_from(row)


@dataclass(frozen=True, slots=True)
class Closing:
    """A worker's last message. Without one, the run is partial."""

    suites: Sequence[SuiteRun]  # as planned; the results came with the items' reports
    spend: Spend
    notes: list[str]
    error: tuple[str, int] | None  # a message and its exit code

    def text(self, secrets: Secrets) -> str:
        suites = [
            [codec.suite_header(suite), [codec.case_row(case) for case in suite.cases]]
            for suite in self.suites
        ]
        said = secrets.hidden([self.notes, self.error])
        return compact([secrets.tagged(suites), codec.spend_row(self.spend), *said])

    def redacted(self, secrets: Secrets) -> "Closing":
        """For a controller in this process, which can share the cases unless they need hiding."""
        rows = (codec.case_row(case) for suite in self.suites for case in suite.cases)
        if any(secrets.holds_known(compact(row)) for row in rows):
            return self.read(self.text(secrets))
        bare = replace(self, suites=[replace(suite, cases=()) for suite in self.suites])
        safe = self.read(bare.text(secrets))
        pairs = zip(safe.suites, self.suites, strict=True)
        return replace(safe, suites=[replace(suite, cases=whole.cases) for suite, whole in pairs])

    @classmethod
    def read(cls, text: str) -> Self:
        rows, spend, notes, error = json.loads(text)
        suites = [codec.suite_from(header, cases) for header, cases in rows]
        return cls(suites, codec.spend_from(spend), notes, error and tuple(error))
