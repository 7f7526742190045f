"""The user's answers to what a folder leaves unclear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from streamvid.labels import SplitNames


@dataclass(frozen=True)
class Choices:
    names: SplitNames = field(default_factory=SplitNames)  # --split-of
    # --column: for each role, its names in the several lists. None says that a list without them has no such column.
    columns: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    ticks_per_second: float | None = None  # --time-unit
    spellings: str | None = None  # --spellings
    fields: Sequence[str] = ()  # --column field=NAME: the columns that have no role, whatever they look like.
