"""The `replay` key of a suite file or a marker."""

from pydantic import Field

from pytest_oloproof.files.strict import StrictModel


class ReplayOptions(StrictModel):
    """Which hosts are replayed besides the providers' own, and how old a reply may be."""

    hosts: list[str] = []
    days: float = Field(default=7, gt=0)
