"""Spans of frames: from times, as sliding windows, and between cuts."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamvid.data.rows import WHOLE, Rows, require_few_enough
from streamvid.data.videos import Ints
from streamvid.video.encode import EARLY_SECONDS

Floats = NDArray[np.float64]


def frames_between(times: Floats, seconds: Floats) -> Ints:
    """For (n, 2) starts and ends, the frames that start between them or, if none does, the one then on show.

    `times` says when each frame starts and the last one ends.
    """
    first, stop = times[:-1].searchsorted(seconds - EARLY_SECONDS).T
    first = np.where(first < stop, first, times[:-1].searchsorted(seconds[:, 0] + EARLY_SECONDS, "right") - 1)
    return np.column_stack([first, np.maximum(stop, first + 1)])


def _slid(ranges: Floats, length: float, hop: float, slack: float = 0) -> tuple[Ints, Floats]:
    """Each window's range among `ranges`, and its start and end. A range's last is moved back to end with it."""
    counts = np.ceil(np.maximum(ranges[:, 1] - ranges[:, 0] - length - slack, 0) / hop) + 1
    require_few_enough(counts.sum())
    parents = np.repeat(np.arange(len(ranges)), counts.astype(np.int64))
    steps = np.arange(len(parents)) - (counts.cumsum() - counts)[parents]
    first, last = ranges[parents].T
    ends = np.where(steps + 1 == counts[parents], last, first + steps * hop + length)
    return parents, np.column_stack([np.maximum(ends - length, first), ends])


def frame_windows(rows: Rows, length: int, hop: int) -> Rows:
    parents, spans = _slid(rows.frame_ranges().astype(np.float64), length, hop)
    return rows.divided(parents, spans.astype(np.int64))


def second_windows(rows: Rows, length: float, hop: float) -> Rows:
    require_few_enough(rows.videos.fact("milliseconds", np.unique(rows.ids)).max() / 1000 / hop)
    ranges, all_parents, all_spans, count = rows.frame_ranges(), [], [], 0
    for places, times in rows.videos.times(rows.ids):
        parents, seconds = _slid(times[ranges[places]], length, hop, EARLY_SECONDS)
        require_few_enough(count := count + len(parents))
        spans = frames_between(times, seconds)
        is_new = np.diff(np.column_stack([parents, spans]), axis=0, prepend=-1).any(1)
        all_parents.append(places[parents[is_new]])
        all_spans.append(spans[is_new])
    order = np.argsort(parents := np.concatenate(all_parents), kind="stable")
    return rows.divided(parents[order], np.concatenate(all_spans)[order])


def between_cuts(rows: Rows, cuts: Sequence[Sequence[float]]) -> Rows:
    """Each row divided at its times, which count from its video's first frame. Only rows with cuts are read."""
    edges = rows.spans_or_whole().tolist()
    divided = np.flatnonzero([len(seconds) for seconds in cuts])
    for places, times in rows.videos.times(rows.ids[divided]):
        for row in divided[places].tolist():
            first, stop = edges[row][0], len(times) - 1 if edges[row][1] == WHOLE else edges[row][1]
            starts = np.unique(times[:-1].searchsorted(np.array(cuts[row]) - EARLY_SECONDS))
            edges[row] = [first, *starts[(first < starts) & (starts < stop)].tolist(), stop]
    spans = np.array([span for row in edges for span in pairwise(row)], np.int64)
    parents = np.repeat(np.arange(len(rows)), [len(row) - 1 for row in edges])
    return rows.divided(parents, spans if (spans[:, 1] != WHOLE).any() else None)
