"""Which of a table's rows each match of a list applies to, where both may be spans."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamvid.data.matching import Matches
from streamvid.data.rows import WHOLE, Rows, require_few_enough
from streamvid.data.videos import Ints

UNNAMED = -1  # In place of a line, for a row that the list leaves alone.
_ROUNDING_SECONDS = 0.051  # Times are written with as little as one decimal.
_ENDLESS = np.iinfo(np.int64).max


def _namesakes(ours: Ints, seconds: NDArray[np.float64], theirs: Matches) -> Iterator[list[int]]:
    """For each match, the rows that are its very span: they have its frames, or else the nearest times."""
    by_frames, order = defaultdict(list), np.argsort(seconds[:, 0])
    for row, span in enumerate(ours.tolist()):
        by_frames[*span].append(row)
    starts = seconds[order, 0]
    for span, times in zip(theirs.spans.tolist(), theirs.seconds, strict=True):
        near = order[slice(*starts.searchsorted([times[0] - _ROUNDING_SECONDS, times[0] + _ROUNDING_SECONDS]))]
        errors = np.abs(seconds[near] - times).max(1)
        is_close = len(near) and errors.min() < _ROUNDING_SECONDS
        # Rounded times can stand for a neighbour's frames, but are still nearest to their own row's.
        if is_close and (errors.min() < 0.0051 or tuple(span) not in by_frames):
            span = ours[near[errors.argmin()]].tolist()
        yield by_frames.get(tuple(span), [])


def _within_video(ours: Ints, seconds: NDArray[np.float64], theirs: Matches) -> Iterator[tuple[int, ...]]:
    """(row, line, first, stop). A listed span that is no row's takes its part of each row that no other is about."""
    namesakes = list(_namesakes(ours, seconds, theirs))
    is_free = np.ones(len(ours), bool)
    is_free[[row for rows in namesakes for row in rows]] = False
    stops = np.where(ours[:, 1] == WHOLE, _ENDLESS, ours[:, 1])
    for line, (first, stop), rows in zip(theirs.lines.tolist(), theirs.spans.tolist(), namesakes, strict=True):
        if rows or stop == WHOLE:
            yield from ((row, line, *ours[row].tolist()) for row in (range(len(ours)) if stop == WHOLE else rows))
            continue
        for row in np.flatnonzero(is_free & (ours[:, 0] < stop) & (first < stops)).tolist():
            yield row, line, max(first, int(ours[row, 0])), min(stop, int(stops[row]))


def paired(rows: Rows, matches: Matches, *, only: bool) -> Ints:
    """(n, 4): a row, a line of the list, and the first and stop of their span, in the order of the rows."""
    ours, is_span = rows.spans_or_whole(), matches.spans[:, 1] != WHOLE
    is_mixed = np.isin(rows.ids, np.intersect1d(rows.ids[ours[:, 1] != WHOLE], matches.ids[is_span]))
    first, last = (matches.ids.searchsorted(rows.ids, side) for side in ("left", "right"))

    # Where only one side has spans, each row goes with each of its video's matches.
    require_few_enough((counts := np.where(is_mixed, 0, last - first)).sum())
    parents = np.repeat(np.arange(len(rows)), counts)
    places = np.arange(len(parents)) - (counts.cumsum() - counts - first)[parents]
    spans = np.where(is_span[places, None], matches.spans[places], ours[parents])
    parts = [np.column_stack([parents, matches.lines[places], spans])]

    mixed = np.flatnonzero(is_mixed)
    for places, times in rows.videos.times(rows.ids[mixed]):
        own = mixed[places]
        theirs = matches.take(slice(first[own[0]], last[own[0]]))
        parts.append(np.array(list(_within_video(ours[own], times[ours[own]], theirs)), np.int64).reshape(-1, 4))
        parts[-1][:, 0] = own[parts[-1][:, 0]]
    if not only:
        left = np.setdiff1d(np.arange(len(rows)), np.concatenate([part[:, 0] for part in parts]))
        parts.append(np.column_stack([left, np.full(len(left), UNNAMED), ours[left]]))
    pairs = np.concatenate(parts)
    return pairs[np.argsort(pairs[:, 0], kind="stable")]
