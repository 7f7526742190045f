"""The columns of a table of rows: its labels, what is known of every video, and its fields."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.data.fields import RowFields, unknown
from streamvid.data.matching import recording_times
from streamvid.data.rows import Rows
from streamvid.data.values import objects
from streamvid.errors import InputKeyError


def _times_in_source(rows: Rows) -> NDArray[np.float64]:
    """Each row's start and end. A clip that `pack` cut out counts from the start of its recording."""
    origins = np.zeros(len(rows.videos))
    for video, (start, _) in recording_times(rows.videos, np.unique(rows.ids).tolist()).items():
        origins[video] = start
    return rows.second_ranges() + origins[rows.ids, None]


_KNOWN: dict[str, Callable[[Rows], NDArray[Any]]] = {
    "path": lambda rows: objects(rows.videos.sources())[rows.ids],
    "split": lambda rows: np.char.decode(rows.splits).astype(object),
    "seconds": lambda rows: np.diff(rows.second_ranges())[:, 0],
    "frames": lambda rows: np.diff(rows.frame_ranges())[:, 0],
    "height": lambda rows: rows.videos.fact("height", rows.ids),
    "width": lambda rows: rows.videos.fact("width", rows.ids),
    "start": lambda rows: _times_in_source(rows)[:, 0].copy(),
    "end": lambda rows: _times_in_source(rows)[:, 1].copy(),
}


def column_of(rows: Rows, fields: RowFields, name: str) -> NDArray[Any]:
    if name in rows.labels:
        return rows.labels[name].copy()
    if name in _KNOWN:
        return _KNOWN[name](rows)
    try:
        return fields.values(name, np.arange(len(rows)))
    except InputKeyError:
        raise unknown("column", name, [*rows.labels, *fields.names, *_KNOWN]) from None
