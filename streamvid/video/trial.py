"""Trying a bare decoder against the sequential decode, to find where the loader may enter a video."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import av
import numpy as np

from streamvid.video.colour import FULL_RANGE, Converter, rows_of
from streamvid.video.decode import Selection
from streamvid.video.table import NO_ENTRY, FrameTable

SHORT_TRIAL = 3  # Frames from a keyframe on, where the codec's rules vouch for those that follow.

Entry = tuple[int, int]  # (packet, frame)


class Fingerprints:
    """Checksums of whole pictures: every plane, and what the tags mean for it."""

    def __init__(self) -> None:
        self._converter = Converter()

    def __call__(self, frame: av.VideoFrame) -> int:
        form, described = self._converter.form(frame), frame.format
        colours = form.colorspace, frame.color_range == FULL_RANGE, form.hdr, form.hdr and frame.color_primaries
        checksum = zlib.crc32(
            ascii((described.name, frame.width, frame.height, frame.interlaced_frame, colours)).encode()
        )
        if described.is_planar and len(described.components) == len(frame.planes):
            depth = (described.components[0].bits + 7) // 8
        else:  # Packed pixels have bytes that mean nothing, or that mean what a palette says.
            frame, depth = self._converter.reformat(frame, "rgb24"), 3
        for plane in frame.planes:
            checksum = zlib.crc32(np.ascontiguousarray(rows_of(plane)[:, : depth * plane.width]), checksum)  # type: ignore[arg-type]
        return checksum


def with_entries(table: FrameTable, entries: Sequence[Entry]) -> FrameTable:
    packets, frames = np.array(entries, np.int64).reshape(-1, 2).T
    return dataclasses.replace(table, entry_packets=packets, entry_frames=frames)


class Trial:
    """`expected` has the fingerprints of the sequential decode, by frame number."""

    def __init__(self, file: BinaryIO, expected: Mapping[int, int]) -> None:
        self._file, self._expected, self._fingerprint = file, expected, Fingerprints()

    def first_wrong(self, table: FrameTable, numbers: range) -> int:
        """The first of these frames that the table's entry points do not give as they should, or the range's end."""
        due = numbers.start
        for number, frame in Selection(table, numbers).decode_from_entries(self._file):
            if number != due or self._fingerprint(frame) != self._expected[number]:
                break
            due += 1
        return due

    def _reach(self, table: FrameTable, entry: Entry, stop: int, *, whole: bool) -> int:
        """How far an entry gives right frames, as far as it was tried."""
        packet, first = entry
        tried = range(first, stop if whole else min(first + SHORT_TRIAL, stop))
        wrong = self.first_wrong(with_entries(table, [(packet, 0)]), tried)
        return stop if wrong == tried.stop else wrong

    def opens(self, table: FrameTable, keyframes: Sequence[Entry]) -> bool:
        """Whether a bare decoder works at all, by a short trial of the first of these true keyframes."""
        stop = keyframes[1][1] if len(keyframes) > 1 else len(table)
        return self._reach(table, keyframes[0], stop, whole=False) == stop

    def entries(self, table: FrameTable, candidates: Sequence[Entry], sure: set[int], *, whole: bool) -> list[Entry]:
        """The candidates that pass. With `whole`, each is tried on all of its frames, and not on the first few.

        The packets in `sure` need no trial. Frames that no entry gives right follow an entry of NO_ENTRY.
        """
        # From the end, since an entry has to give the frames of the false keyframes that follow it.
        found, stop = list[Entry](), len(table)
        for packet, first in reversed(candidates):
            right = stop if packet in sure else self._reach(table, (packet, first), stop, whole=whole)
            if right >= min(first + SHORT_TRIAL, stop):
                found += [(NO_ENTRY, right)] * (right < stop) + [(packet, first)]
                stop = first
        if found and stop:
            found.append((NO_ENTRY, 0))
        return found[::-1]
