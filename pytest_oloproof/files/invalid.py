"""Pydantic's validation errors in plain words. No message quotes a value, which may be a key."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_oloproof.errors import suggestion
from pytest_oloproof.model.values import ABSENT

Location = tuple[str | int, ...]

UNKNOWN_KEY: Final = "unknown key"
_TOO_FEW: Final = "the list has too few values"
_MAPPING: Final = "a mapping of keys to values"
# What a value must be, by the start of the type of pydantic's error. The first that fits is used.
_REQUIREMENTS: Final = {
    "greater_than_equal": "{ge} or more",
    "greater_than": "more than {gt}",
    "less_than_equal": "{le} or less",
    "less_than": "less than {lt}",
    "multiple_of": "a multiple of {multiple_of}",
    "finite_number": "a finite number",
    "string_too_short": "text of length {min_length} or more",
    "string_too_long": "text of length {max_length} or less",
    "string_pattern": "text that matches `{pattern}`",
    "too_short": "a list of {min_length} or more",
    "too_long": "a list of at most {max_length}",
    "literal": "{expected}",
    "enum": "{expected}",
    "union_tag_invalid": "given a {discriminator} that is one of {expected_tags}",
    "union_tag_not_found": "given a {discriminator}",
    "is_instance": "an instance of {class}",
    "is_subclass": "a subclass of {class}",
    "invalid_key": "named with text",
    "none": "null",
    "bool": "true or false",
    "int": "a whole number",
    "callable": "a function",
    "path": "a path",
    "url": "a URL",
    "datetime": "a date and time",
    "date": "a date",
    "pattern": "a regular expression",
    **dict.fromkeys(("string", "bytes"), "text"),
    **dict.fromkeys(("float", "decimal"), "a number"),
    **dict.fromkeys(("list", "tuple", "set", "frozen_set", "iterable", "sequence"), "a list"),
    **dict.fromkeys(("dict", "mapping", "model", "dataclass"), _MAPPING),
}


def explain_failure(
    failure: ValidationError, model: type[BaseModel] | None = None, data: Any = ABSENT
) -> tuple[Location, str]:
    """Where the first fault in `data` is, and what is wrong there."""
    errors = failure.errors(include_url=False)

    def locate(error: ErrorDetails) -> Location:
        if data is ABSENT:
            return error["loc"]
        lacks_key = error["type"] == "missing" and isinstance(error["loc"][-1], str)
        return _drop_union_steps(error["loc"], data, keep_last=lacks_key)

    # A misspelt key also makes the right one missing, so it is reported first.
    if unknown := next((each for each in errors if each["type"] == "extra_forbidden"), None):
        choices = _list_keys(model, unknown["loc"][:-1]) if model else ()
        offer = f"; {suggestion(str(unknown['loc'][-1]).lower(), choices)}" if choices else ""
        return locate(unknown), UNKNOWN_KEY + offer
    # Each member of a union has its own error, and the one that got furthest is the useful one.
    places = [(locate(each), each) for each in errors]
    first = places[0][0]
    location = max((place for place, _ in places if place[: len(first)] == first), key=len)
    return location, _describe([error for place, error in places if place == location])


def _describe(errors: list[ErrorDetails]) -> str:
    """One sentence for all that is wrong with one value."""
    for error in errors:
        if error["type"] == "missing":
            return "this key is required" if isinstance(error["loc"][-1], str) else _TOO_FEW
        if error["type"] in ("value_error", "assertion_error"):
            return str(error.get("ctx", {}).get("error", "")) or "is not valid"
        if error["type"].endswith("too_short") and not error["input"]:
            return "must not be empty"
    # A value of the right type that is out of range needs no list of the other types.
    closest = [each for each in errors if each["type"].startswith(("greater", "less", "too_"))]
    requirements = dict.fromkeys(filter(None, map(_find_requirement, closest or errors)))
    if not requirements:
        return "is not valid"
    problem = f"must be {' or '.join(requirements)}"
    error = errors[0]
    if error["type"] == "literal_error" and isinstance(error["input"], str):
        offer = suggestion(error["input"].lower(), problem.split("`")[1::2])
        problem += f"; {offer}" if offer.endswith("?") else ""
    return problem


def _find_requirement(error: ErrorDetails) -> str | None:
    context = {name: _spell(value) for name, value in error.get("ctx", {}).items()}
    for start, requirement in _REQUIREMENTS.items():
        if error["type"].startswith(start):
            return requirement.format_map(context)
    return None


def _spell(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).replace("'", "`")


def step_into(data: Any, step: str | int) -> Any:
    if isinstance(data, list):
        data = dict(enumerate(data))
    return data.get(step, ABSENT) if isinstance(data, Mapping) else ABSENT


def _drop_union_steps(location: Location, data: Any, keep_last: bool) -> Location:
    """Pydantic's location without the steps that name a member of a union."""
    steps = []
    for step in location[:-1] if keep_last else location:
        if (inner := step_into(data, step)) is not ABSENT:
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
