"""The fields of a dataset's rows: what their videos were stored with, under what lists have said since."""

import difflib
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.data.rows import AS_STORED, Rows
from streamvid.data.values import examples, typed
from streamvid.data.videos import Ints
from streamvid.errors import InputKeyError

# Where each video's fields take a read, this many videos are asked what a field holds, and this many whether it exists.
_PROBED, _SEARCHED = 64, 20_000


def unknown(what: str, name: object, known: Iterable[str]) -> InputKeyError:
    names = list(known)
    near = difflib.get_close_matches(str(name), names, 1)
    listed = ", ".join(names[:40]) or "none"
    return InputKeyError(f"There is no {what} {name!r}.{f' Is it {near[0]!r}?' if near else ''} Known: {listed}.")


class RowFields:
    """Nothing is read until a field is asked for. Its type is the same for any of the rows."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._examples: dict[str, list[Any]] = {}

    def read(self, places: Ints, only: str | None = None) -> dict[str, NDArray[np.object_]]:
        """The fields of these rows, as Python's values."""
        rows = self._rows
        given = {name: column[places] for name, column in rows.fields.items() if only in (None, name)}
        kept = {name: np.array([value is AS_STORED for value in column], bool) for name, column in given.items()}
        stored = {} if only in kept and not kept[only].any() else rows.videos.fields(rows.ids[places], only)
        for name, column in given.items():
            column[kept[name]] = stored[name][kept[name]] if name in stored else None
        return stored | given

    def _sample(self, count: int) -> Ints:
        """Every row whose fields are cheap, and `count` of the others."""
        is_dear = self._rows.videos.keep_own_fields(self._rows.ids)
        dear = np.flatnonzero(is_dear)
        return np.concatenate([np.flatnonzero(~is_dear), dear[:: max(-(-len(dear) // count), 1)]])

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.read(self._sample(_PROBED)))

    def _examples_of(self, name: str) -> list[Any] | None:
        for count in _PROBED, _SEARCHED:
            if name not in self._examples and (column := self.read(self._sample(count), name).get(name)) is not None:
                found = examples(column)
                if count == _SEARCHED or any(value is not None for value in found):
                    self._examples[name] = found
        return self._examples.get(name)

    def values(self, name: str, places: Ints) -> NDArray[Any]:
        """Numbers, with NaN for a missing one, or objects, with None."""
        column = self.read(places, name).get(name) if isinstance(name, str) else None
        others = self._examples_of(name) if isinstance(name, str) else None
        if column is None and others is None:
            raise unknown("field", name, self.names)
        return typed(np.full(len(places), None) if column is None else column, others or ())
