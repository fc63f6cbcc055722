"""The base of everything that can be written in a YAML file."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.invalid import explain_failure
from pytest_oloproof.model.values import ABSENT


class StrictModel(BaseModel):
    """Frozen settings that refuse unknown keys, and whose errors quote no value."""

    # Building a validator takes milliseconds, so a model builds its own on first use.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    if not TYPE_CHECKING:  # type checkers keep the signature that they derive from the fields

        def __init__(self, /, **options):
            """Options that are written in Python get the same plain errors as those in a file."""
            try:
                super().__init__(**options)
            except ValidationError as failure:
                raise explain_invalid(failure, type(self), options) from None

        # Without this mark `model_validate` would call `__init__`, and an error would lose its key.
        __init__.__pydantic_base_init__ = True


def explain_invalid(
    failure: ValidationError, model: type[BaseModel] | None = None, data: Any = ABSENT
) -> ConfigError:
    """The error to show for settings that stand in no file."""
    location, problem = explain_failure(failure, model, data)
    return ConfigError(problem, key=".".join(map(str, location)) or None)
