"""Checking a stored frame table against its video, frame by frame."""

from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from streamvid.errors import VideoError
from streamvid.video.decode import Selection
from streamvid.video.scanner import scan_thoroughly
from streamvid.video.table import NO_ENTRY, FrameTable
from streamvid.video.trial import Fingerprints


def _requests(table: FrameTable) -> Iterator[range | list[int]]:
    """Each entry's frames, and then those of them that others depend on, so that the rest are skipped."""
    spans = pairwise([*table.entry_frames.tolist(), len(table)])
    for packet, (first, stop) in zip(table.entry_packets.tolist(), spans, strict=False):
        if packet != NO_ENTRY:
            yield range(first, stop)
            spare = table.droppable[table.frame_packets[first:stop]]
            if spare.any() and not spare.all():
                yield (first + np.flatnonzero(spare == 0)).tolist()


def audit(file: BinaryIO, table: FrameTable) -> FrameTable:
    """Raise VideoError unless the loader, going by `table`, gives the frames, times and shape that a player shows.

    Returns the table of the full decode, which counts the flawed frames that headers do not show.
    """
    (true, expected), fingerprint = scan_thoroughly(file), Fingerprints()
    if len(true) != len(table):
        raise VideoError(f"it has {len(true):,} frames, but its frame table lists {len(table):,}")
    if (error := np.abs(true.seconds - true.seconds[0] - table.seconds + table.seconds[0]).max()) > 0.1:
        raise VideoError(f"the times in its frame table are off by up to {error:.1f} s")
    if (np.diff(table.pts) <= 0).any():
        raise VideoError("its frame table gives several frames the same time")
    if true.crop != table.crop:
        raise VideoError("its frame table lacks its container's crop")
    if true.flawed and table.from_headers:
        return true  # The loader leaves damage to the sequential decode, whose leftovers can mar even sound pictures.
    if true.flawed and table.droppable.any():
        raise VideoError("it is damaged, and its frame table lets the loader skip frames that cover the damage")
    for numbers in _requests(table):
        for number, frame in Selection(table, numbers).decode_from_entries(file):
            if fingerprint(frame) != expected.get(number):
                raise VideoError(f"its frame table gives a wrong picture for frame {number:,}")
    return true
