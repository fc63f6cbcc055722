"""A case: one input for the system, and what should come of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """Cases that share a `group_id` are one piece of evidence, such as one conversation."""

    input: Any = None
    expected: Any = None
    id: str = ""  # derived from the content when left empty
    group_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    line: int | None = field(default=None, compare=False, repr=False)  # in the data set
