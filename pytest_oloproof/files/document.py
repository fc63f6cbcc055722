"""A YAML file of settings, whose errors name the line and the key."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from pytest_oloproof.errors import NOT_OURS, ConfigError, suggestion
from pytest_oloproof.files.text import read_text
from pytest_oloproof.files.yaml_tree import Node, format_key, parse_yaml
from pytest_oloproof.model.values import ABSENT

Location = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Document:
    """The data of a suite file, a policy or a marker, and the line of each key in it."""

    path: Path
    data: dict[str, Any]
    _root: Node

    @classmethod
    def read(cls, path: Path) -> Self:
        root = parse_yaml(read_text(path), path)
        if root.value is None:
            raise ConfigError("the file is empty", file=path)
        if not isinstance(root.value, dict):
            raise ConfigError("expected lines of `key: value`", file=path, line=root.line)
        return cls(path, root.value, root)

    @classmethod
    def of_keywords(cls, keywords: dict[str, Any], path: Path, line: int) -> Self:
        """Settings that were written in Python, on or near one line."""
        children: dict[str | int, Node] = {k: Node(v, line, 0, 0) for k, v in keywords.items()}
        return cls(path, keywords, Node(keywords, line, 0, 0, children))

    def error(self, location: Location, problem: str) -> ConfigError:
        """An error on the line of that key, or else of its nearest parent."""
        node = self._root
        for step in location:
            if not node.children or step not in node.children:
                break
            node = node.children[step]
        line = None if node is self._root and self.path.suffix != ".py" else node.line
        key = ".".join(map(format_key, location))
        return ConfigError(problem, file=self.path, line=line, key=key or None)

    def validate(
        self,
        model: type[M],
        at: Location = (),
        data: Any = ABSENT,
        unsupported: Mapping[str, str] | Collection[str] = (),
    ) -> M:
        """Build `model` from the data at `at`.

        `unsupported` holds keys of the oloproof tool, bare or dotted, and may map them to advice.
        """
        if data is ABSENT:
            data = self.data
            for step in at:
                data = _step_into(data, step)
        try:
            return model.model_validate(None if data is ABSENT else data)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        # A misspelt key also makes the right one missing, so it is reported first.
        error = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
        location = _drop_union_steps(error["loc"], data, keep_last=error["type"] == "missing")
        problem = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            key = str(error["loc"][-1])
            names = (".".join(map(str, at + location)), ".".join(map(str, location)), key)
            if name := next((name for name in names if name in unsupported), None):
                problem = NOT_OURS
                if isinstance(unsupported, Mapping) and unsupported[name]:
                    problem += f"; {unsupported[name]}"
            else:
                choices = _list_keys(model, error["loc"][:-1])
                problem = f"unknown key; {suggestion(key.lower(), choices)}"
        raise self.error(at + location, problem)


def _step_into(data: Any, step: str | int) -> Any:
    if isinstance(data, list):
        data = dict(enumerate(data))
    return data.get(step, ABSENT) if isinstance(data, Mapping) else ABSENT


def _drop_union_steps(location: Location, data: Any, keep_last: bool) -> Location:
    """Pydantic's location without the steps that name a member of a union."""
    steps = []
    for step in location[:-1] if keep_last else location:
        if (inner := _step_into(data, step)) is not ABSENT:
            steps.append(step)
            data = inner
    return (*steps, *location[-1:]) if keep_last else tuple(steps)


def _list_keys(model: type[BaseModel], location: Location) -> set[str]:
    """The keys of the nested model at pydantic's location."""
    models = [model]
    for step in location:
        if fields := [_map_fields(each)[step] for each in models if step in _map_fields(each)]:
            models = [inner for annotation in fields for inner in _find_models(annotation)]
        else:
            models = [each for each in models if step in _list_tags(each)] or models
    return {str(key) for each in models for key in _map_fields(each)}


def _map_fields(model: type[BaseModel]) -> dict[str | int, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _list_tags(model: type[BaseModel]) -> list[Any]:
    """What may name the model in a union: its class, or the value of a literal field."""
    return [
        model.__name__,
        *(tag for field in _map_fields(model).values() for tag in get_args(field)),
    ]


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _find_models(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
