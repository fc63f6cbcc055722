"""The base of everything that can be written in a YAML file."""

from pydantic import BaseModel, ConfigDict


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
