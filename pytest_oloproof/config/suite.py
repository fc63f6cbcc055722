"""The one value that a suite file, a data set on a test and a marked test all become."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_oloproof.calls.system import System
from pytest_oloproof.config.options import (
    CALL_MEASURES,
    DeclaredMetric,
    EveryCriterionMetric,
    QuantileMetric,
    SuiteOptions,
)
from pytest_oloproof.datasets.loading import DatasetSpec
from pytest_oloproof.errors import NOT_OURS, ConfigError, listing, suggestion
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.files.document import Document, Location
from pytest_oloproof.model.case import Case

_MOST_SLICES = 1000


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Suite:
    name: str
    declaration: Document  # the suite file, or the marker's keywords
    cases: tuple[Case, ...]
    dataset: DatasetSpec | None
    system: System | None  # None: the test makes its own output
    evaluators: Mapping[str, Evaluator]
    options: SuiteOptions

    def __post_init__(self) -> None:
        for evaluator in self.evaluators.values():
            self._check_expected(evaluator)
        for position, metric in enumerate(self.options.metrics):
            with locate_errors(self.declaration, "metrics", position):
                self._check_metric(metric, self.options.metrics[:position])
        for position, key in enumerate(self.options.slices):
            with locate_errors(self.declaration, "slices", position):
                self._check_slice(key)
        recorded = self.system and self.system.recorded
        if recorded and not any(case.id in recorded for case in self.cases):
            problem = f"no id, such as `{next(iter(recorded))}`, is in the data set"
            raise self.declaration.error(("system", "recorded"), problem)

    @property
    def source(self) -> Path:
        return self.declaration.path

    def secrets(self) -> Iterator[str]:
        yield from self.system.secrets if self.system else ()
        for evaluator in self.evaluators.values():
            yield from evaluator.secrets()

    def _check_expected(self, evaluator: Evaluator) -> None:
        if evaluator.on_missing_expected == "exclude":
            return
        if lacking := [case for case in self.cases if evaluator.lacks_expected(case)]:
            first = lacking[0]
            rows = listing(f"{c.id} (line {c.line})" if c.line else c.id for c in lacking)
            raise ConfigError(
                f"`{evaluator.criterion}` needs this value, which {len(lacking):,} of "
                f"{len(self.cases):,} rows lack: {rows}. To leave such rows out, "
                "set `on_missing_expected: exclude`",
                file=self.source.parent / self.dataset.path if self.dataset else self.source,
                line=first.line,
                key=".".join(filter(None, ["expected", evaluator.expected_path(first)])),
            )

    def _check_metric(self, metric: DeclaredMetric, earlier: list[DeclaredMetric]) -> None:
        if metric.id in {*self.evaluators, *(each.id for each in earlier)}:
            raise ConfigError(f"`{metric.id}` is already a metric", key="id")
        scores = [name for name, each in self.evaluators.items() if each.score_range]
        choices = [name for name in self.evaluators if name not in scores]
        if isinstance(metric, QuantileMetric):
            key, named, choices = "source", [metric.source], [*CALL_MEASURES, *scores]
        elif isinstance(metric, EveryCriterionMetric):
            key, named = "criteria", metric.criteria
        else:
            key, named = "criterion", [metric.criterion]
        if metric.type == "classification":
            choices = [name for name in choices if self.evaluators[name].type == "exact_match"]
        for name in named:
            if name not in choices:
                offer = suggestion(name, choices) if choices else "this suite has none"
                raise ConfigError(f"`{name}` is not what `{metric.type}` takes; {offer}", key=key)

    def _check_slice(self, key: str) -> None:
        if not key.startswith("metadata."):
            raise ConfigError(f"must be `metadata.<key>`; any other slice is {NOT_OURS}")
        values = {case.slice_value(key) for case in self.cases} - {None}
        if not values:
            known = {f"metadata.{name}" for case in self.cases for name in case.metadata}
            offer = suggestion(key, known) if known else "no case has any metadata"
            raise ConfigError(f"no case has `{key}`; {offer}")
        if len(values) > _MOST_SLICES:
            raise ConfigError(f"`{key}` has {len(values):,} values; the limit is {_MOST_SLICES:,}")


@contextmanager
def locate_errors(declaration: Document, *location: str | int) -> Iterator[None]:
    """Give errors that name no file the place of this key."""
    try:
        yield
    except ConfigError as error:
        if error.file:
            raise
        inner: Location = tuple(error.key.split(".")) if error.key else ()
        raise declaration.error((*location, *inner), error.problem) from None
