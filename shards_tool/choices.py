"""The user's answers to what a folder leaves unclear."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streamvid.naming import SplitNames


@dataclass(frozen=True)
class Choices:
    names: SplitNames = field(default_factory=SplitNames)  # --split-of
    columns: Mapping[str, str | None] = field(default_factory=dict)  # --column; None where no column has the role.
    ticks_per_second: float | None = None  # --time-unit
    spellings: str | None = None  # --spellings
