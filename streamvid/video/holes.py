"""Frames whose packets a demuxer skips, on its way past damage, without a word."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np

from streamvid.video.chains import CHAINED, breaks

_CHUNK_HEADER_BYTES = 8
_NEAR_FRAMES = 8  # Reordering puts a gap in time this far from the damage that made it.


class AviIndex:
    """AVI's demuxer stamps packets by counting them, so after a hole only the index knows their times."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._entries = stream.index_entries
        self.skipped = 0

    def restamped(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        entries, due, end, shift = self._entries, 0, 0, 0
        count = len(entries)
        for packet in packets:
            start = (packet.pos or 0) - _CHUNK_HEADER_BYTES
            if start > end + 1 and due < count and entries[due].pos < start:  # Chunks are padded to an even size.
                found = bisect_left(entries, start, due, count, key=lambda entry: entry.pos)
                if found < count and entries[found].pos == start and packet.dts is not None:
                    self.skipped += found - due
                    due, shift = found, entries[found].timestamp - packet.dts
            if shift and packet.dts is not None:
                packet.pts, packet.dts = None, packet.dts + shift
            due, end = due + 1, start + _CHUNK_HEADER_BYTES + packet.size
            yield packet
        self.skipped += sum(entry.size > 0 and entry.pos >= end for entry in entries[due:count])


class Gaps:
    """In a container with no full index, a gap in time is a loss if damage lies at the same place, or else a pause."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self.times, self.positions = array("q"), array("q")  # Of each frame, and how far the file was read by then.
        self.marks: list[int] = []  # The numbers of the frames that were due when damage was met.

    def lost(self) -> int:
        """How many frames of the usual length would fill the gaps that damage has left."""
        chained = self._name.startswith(CHAINED)
        if len(self.times) < 3 or not self.positions or not (chained or self.marks):
            return 0
        steps = np.diff(self.times)
        missing = np.maximum(np.rint(steps / np.median(steps)) - 1, 0)
        if not missing.any():
            return 0
        marks = self.marks
        if chained:
            if not (found := breaks(self._file, self._name, self.positions)):
                return 0
            marks = [*marks, *np.searchsorted(self.positions, found).tolist()]
        near = np.zeros(len(steps), bool)
        for mark in marks:
            near[max(mark - _NEAR_FRAMES, 0) : mark + _NEAR_FRAMES] = True
        return int(missing[near].sum())
