"""The suite file, `oloproof.yaml`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pytest_oloproof.config.options import SuiteOptions
from pytest_oloproof.config.suite import Suite, locate_errors
from pytest_oloproof.config.system_spec import SystemSpec, described_system
from pytest_oloproof.datasets.loading import DatasetSpec, load_dataset
from pytest_oloproof.errors import NOT_OURS, ConfigError, suggestion
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.registry import BUILT_IN, built_in
from pytest_oloproof.files.document import Document
from pytest_oloproof.files.strict import StrictModel

_THEIR_KEYS = (
    "min_slice_support",
    "predictive",
    "metamorphic",
    "system.records",
    "system.rag",
    "system.simulated_user",
    "media",
)
# How the names of the oloproof tool's other evaluators begin.
_THEIR_TYPES = (
    *("agent_", "canary_", "cascade", "citation_", "conversation_", "episode_", "every_turn"),
    *("fault_", "goal_", "groundedness_", "image_", "media_", "metamorphic_", "model_"),
    *("off_policy_", "predictive_", "probability_", "sequential_", "state_", "turns_"),
)


class SuiteFile(SuiteOptions):
    version: int = Field(default=1, ge=1, le=1)
    project: str = Field(min_length=1)
    dataset: DatasetSpec
    system: SystemSpec
    evaluators: list[dict[str, Any]] = Field(min_length=1)
    export_key: Any = None


class FixtureReference(StrictModel):
    """The `@evaluator` of this name in a conftest.py."""

    criterion: str
    on_execution_error: Literal["missing", "fail"] = "missing"


def load_suite_file(
    path: Path,
    added_types: Mapping[str, type[Evaluator]],
    fixture_named: Callable[[str], Evaluator | None],
) -> Suite:
    document = Document.read(path)
    file = document.validate(SuiteFile, unsupported=_THEIR_KEYS)
    evaluators: dict[str, Evaluator] = {}
    for position, entry in enumerate(file.evaluators):
        with locate_errors(document, "evaluators", position):
            evaluator = _evaluator(document, position, dict(entry), added_types, fixture_named)
            name = evaluator.criterion or evaluator.default_criterion()
            if name in evaluators:
                raise ConfigError(f"`{name}` is given twice", key="criterion")
            evaluators[name] = evaluator.bound(name, path.parent)
    cases = load_dataset(file.dataset, path.parent)
    with locate_errors(document, "system"):
        system = described_system(file.system, path.parent)
    return Suite(
        name=file.project,
        declaration=document,
        cases=cases,
        dataset=file.dataset,
        system=system,
        evaluators=evaluators,
        options=file,
    )


def _evaluator(
    document: Document,
    position: int,
    options: dict[str, Any],
    added_types: Mapping[str, type[Evaluator]],
    fixture_named: Callable[[str], Evaluator | None],
) -> Evaluator:
    at = "evaluators", position
    kind = str(options.pop("type", ""))
    if kind == "fixture":
        reference = document.validate(FixtureReference, at, options)
        if (evaluator := fixture_named(reference.criterion)) is None:
            problem = f"no conftest.py has an `@evaluator` named `{reference.criterion}`"
            raise ConfigError(problem, key="criterion")
        return evaluator.model_copy(update=reference.model_dump(exclude_unset=True))
    if kind in added_types or kind in BUILT_IN:
        model = added_types.get(kind) or built_in(kind)
        return document.validate(model, at, options, unsupported=_THEIR_KEYS)
    if kind.startswith(_THEIR_TYPES):
        raise ConfigError(f"`{kind}` is {NOT_OURS}", key="type")
    problem = f"there is no evaluator `{kind}`" if kind else "Field required"
    offer = suggestion(kind, [*BUILT_IN, *added_types, "fixture"])
    raise ConfigError(f"{problem}; {offer}", key="type")
