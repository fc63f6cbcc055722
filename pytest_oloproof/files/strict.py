"""The base of everything that can be written in a YAML file."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    # Building a validator takes milliseconds, so each waits until a file needs it.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )
