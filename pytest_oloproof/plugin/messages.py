"""What an executor tells the recorder: ASCII JSON, the one thing that xdist carries safely."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.model.run import Result, Spend, SuiteRun
from pytest_oloproof.model.values import compact
from pytest_oloproof.store import codec


def result_message(suite: str, result: Result, secrets: Secrets) -> str:
    return secrets.safe_json([suite, codec.result_row(result)])


def skip_message(suite: str, case_id: str, secrets: Secrets) -> str:
    return secrets.safe_json([suite, case_id])


def read_message(text: str) -> tuple[str, Result | str]:
    """The suite, and a result or the id of a case that the user skipped."""
    suite, row = json.loads(text)
    return suite, row if isinstance(row, str) else codec.result_from(row)


@dataclass(frozen=True, slots=True)
class Closing:
    """An executor's last word. Without one, the run is partial."""

    plans: Sequence[SuiteRun]
    spend: Spend
    notes: list[str]
    generations: list[int]  # which the recorder closes once the whole run has finished
    error: tuple[str, int] | None  # a message and its exit code

    def text(self, secrets: Secrets) -> str:
        plans = [
            [codec.suite_header(plan), [codec.case_row(case) for case in plan.cases]]
            for plan in self.plans
        ]
        return secrets.safe_json([plans, self.spend, self.notes, self.generations, self.error])

    def without(self, secrets: Secrets) -> "Closing":
        """For a recorder in the same process, which can share the cases unless they need hiding."""
        rows = (codec.case_row(case) for plan in self.plans for case in plan.cases)
        if any(secrets.appear_in(compact(row)) for row in rows):
            return self.read(self.text(secrets))
        bare = replace(self, plans=[replace(plan, cases=()) for plan in self.plans])
        safe = self.read(bare.text(secrets))
        plans = zip(safe.plans, self.plans, strict=True)
        return replace(safe, plans=[replace(plan, cases=whole.cases) for plan, whole in plans])

    @classmethod
    def read(cls, text: str) -> Self:
        plans, spend, notes, generations, error = json.loads(text)
        suites = [codec.suite_from(header, cases) for header, cases in plans]
        return cls(suites, Spend(*spend), notes, generations, error and tuple(error))
