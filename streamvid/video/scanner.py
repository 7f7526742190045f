"""Building a frame table: from headers that prove it, or else by a full decode and a trial of every entry point."""

import dataclasses
import io
from array import array
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.frame import PictureType

from streamvid.errors import VideoError
from streamvid.video.bitstream import Splitter
from streamvid.video.boxes import read_at
from streamvid.video.container import MAX_HEADER_BYTES, check_length, open_video
from streamvid.video.decode import REFRESHING, SELF_CONTAINED
from streamvid.video.describing import check_convertible, described
from streamvid.video.headers import table_from_headers
from streamvid.video.sequence import Playback
from streamvid.video.table import FrameTable, Ints, kind_of
from streamvid.video.trial import SHORT_TRIAL, Entry, Fingerprints, Trial, with_entries

_SMALL_BYTES = 1 << 24  # Such a file is scanned in memory, where looking back at each packet costs no read.
_CHANGE_AT_KEYFRAMES = ("h264", "hevc", "mpeg4")  # In size and tags, and nowhere else.
_NONE: Ints = np.zeros(0, np.int64)


class _Irregular(Exception):
    """The codec's rules do not vouch for this video, so it needs a thorough pass."""


class _Pass:
    """One sequential decode. A quick one takes the fingerprints for short trials, and a thorough one takes all."""

    def __init__(self, file: BinaryIO, stream: av.VideoStream, *, thorough: bool, suspect: bool = False) -> None:
        self._file, self._stream, self._decoder = file, stream, stream.codec_context
        self._codec = self._decoder.name
        self.thorough = thorough or self._codec not in REFRESHING + SELF_CONTAINED
        self._suspect = suspect  # Whether a decoder that stops at any flaw has stopped.
        if not self.thorough and self._codec != "mpeg4":  # That flags what it covers up, and is not safe to be STRICT.
            # Decoders cover up some damage without a word, and how they do depends on what they decoded before.
            self._decoder.options = {**self._decoder.options, "err_detect": "explode"}
        self._splitter = Splitter(self._codec, self._decoder.extradata or b"")
        self._units, self._frame_packets, self._flagged = array("q"), array("q"), set[int]()
        self._addressable = True  # Whether packets can be read as plain byte ranges, without the demuxer.
        self._content = file.getvalue() if isinstance(file, io.BytesIO) else None
        # What a demuxer may tell a decoder beside a packet's bytes.
        self._side_data: list[Any] = [] if self._codec in REFRESHING else ["palette"]
        if stream.container.format.name != "avi":  # It has no way to, and asking is slow.
            self._side_data.append("new_extradata")
        self._steady, self._end = True, 0
        self._needs_all = False  # Whether frames that nothing refers to have to be decoded too.
        self._fingerprint, self._trial_until = Fingerprints(), SHORT_TRIAL
        self._first: av.VideoFrame | None = None
        self._kind: object = None
        self.fingerprints: dict[int, int] = {}
        self.candidates: list[Entry] = [(0, 0)]
        self.sure: set[int] = set()
        self.playback = Playback(file, stream, self._add_packet)

    def _note_irregularity(self) -> None:
        self._steady = False
        if self._addressable and not self.thorough:
            raise _Irregular

    def _distance_to(self, data: bytes, position: int) -> int:
        """How far behind `position` these bytes lie in the file; negative if they do not."""
        size = len(data) + MAX_HEADER_BYTES
        if self._content is not None:
            return self._content.find(data, position, position + size) - position
        resume = self._file.tell()
        distance = read_at(self._file, position, size).find(data)
        self._file.seek(resume)
        return distance

    def _add_packet(self, number: int, packet: av.Packet) -> None:
        if self.playback.refused and not self.thorough:
            raise _Irregular
        if not self._addressable:
            return
        if packet.is_keyframe:
            self._flagged.add(number)
        data, position = bytes(packet), packet.pos or 0
        in_place = self._content is not None and self._content.startswith(data, position)
        skip = 0 if in_place else self._distance_to(data, position)
        self._addressable = skip >= 0
        self._units.extend(self._splitter.unit(position + skip, data))
        has_state = self._side_data and any(map(packet.has_sidedata, self._side_data))
        if has_state or position < self._end or self._splitter.parameters_change:
            self._note_irregularity()
        self._end = position

    def _add_frame(self, frame: av.VideoFrame) -> None:
        number, packet = len(self._frame_packets), -1 if frame.pts is None else frame.pts
        self._frame_packets.append(packet)
        if self._addressable:
            self._note_entry(frame, number, packet)
            if self.thorough or number < self._trial_until:
                self.fingerprints[number] = self._fingerprint(frame)
        if frame.key_frame or self.thorough or not number or self._codec not in _CHANGE_AT_KEYFRAMES:
            self._note_kind(frame, number)

    def _note_kind(self, frame: av.VideoFrame, number: int) -> None:
        if (kind := kind_of(frame)) != self._kind:
            check_convertible(frame)
            self._kind = kind
            if number:
                self._note_irregularity()
            else:
                self._first = frame

    def _note_entry(self, frame: av.VideoFrame, number: int, packet: int) -> None:
        picture = frame.pict_type
        if self._codec == "mpeg4":  # Checks the unpacking against FFmpeg's.
            self._addressable = self._units[3 * packet + 2] == (picture == PictureType.B)
            if picture == PictureType.B and frame.interlaced_frame:
                self._needs_all = True  # The decoder times all fields by the first B-frame that it meets.
                self._note_irregularity()
        # The container's flags may be false, where the decoder's come from the bitstream.
        flagged = packet in self._flagged
        if frame.is_corrupt or (flagged and picture == PictureType.I and not frame.key_frame):
            self._note_irregularity()
        if number and (frame.key_frame or (flagged and self.thorough)):
            self.candidates.append((packet, number))
            if not self.thorough and (self._codec in SELF_CONTAINED or packet in self._splitter.fresh_starts):
                self.sure.add(packet)
            else:
                self._trial_until = number + SHORT_TRIAL

    def table(self) -> FrameTable:
        """Decode, and give the table with no entry points yet."""
        pts = np.fromiter((time for time, _ in self.playback.timed(self._add_frame)), np.int64)
        if self.playback.refused and not self.thorough:
            raise _Irregular
        frame_packets = np.array(self._frame_packets)
        assert self._first is not None
        if not self._addressable or frame_packets.min() < 0 or len(np.unique(frame_packets)) < len(frame_packets):
            self.candidates = []
        offsets, sizes, droppable = np.array(self._units).reshape(-1, 3).T
        lost, flawed = self.playback.lost, self.playback.flawed
        if lost and not self.thorough:
            raise _Irregular
        damaged = self._suspect or lost or flawed
        if damaged or self._needs_all:  # Damage is covered up from whichever frame came last.
            droppable = np.zeros_like(droppable)
        return described(
            self._file,
            self._stream,
            self._first,
            pts=pts,
            frame_packets=frame_packets,
            offsets=offsets,
            sizes=sizes,
            droppable=droppable,
            entry_packets=_NONE,
            entry_frames=_NONE,
            steady=self._steady and not damaged and not self._splitter.headers_change,
            lost=lost,
            flawed=flawed,
        )


def _decoded(file: BinaryIO, *, thorough: bool) -> tuple[_Pass, FrameTable]:
    check_length(file)
    with open_video(file) as stream:
        quick = _Pass(file, stream, thorough=thorough)
        try:
            return quick, quick.table()
        except _Irregular:
            pass
        except VideoError:
            if quick.thorough or not quick.playback.refused:
                raise
    with open_video(file) as stream:
        second = _Pass(file, stream, thorough=True, suspect=quick.playback.refused > 0)
        return second, second.table()


def _in_memory_if_small(file: BinaryIO) -> BinaryIO:
    if file.seek(0, 2) > _SMALL_BYTES:
        return file
    file.seek(0)
    return io.BytesIO(file.read())


def scan_thoroughly(file: BinaryIO) -> tuple[FrameTable, dict[int, int]]:
    """A table with no entry points, and the fingerprints of all frames, if a bare decoder can reach them."""
    full, table = _decoded(_in_memory_if_small(file), thorough=True)
    return table, full.fingerprints


def scan_by_decoding(file: BinaryIO) -> FrameTable:
    """The table that one decode of the whole video gives."""
    file = _in_memory_if_small(file)
    full, table = _decoded(file, thorough=False)
    if full.candidates and not full.thorough:
        if Trial(file, full.fingerprints).opens(table, full.candidates):
            full.sure.add(0)
        else:
            full, table = _decoded(file, thorough=True)
    trial = Trial(file, full.fingerprints)
    if full.candidates and (entries := trial.entries(table, full.candidates, full.sure, whole=full.thorough)):
        return with_entries(table, entries)
    return dataclasses.replace(table, frame_packets=_NONE, offsets=_NONE, sizes=_NONE, droppable=_NONE)


def scan(file: BinaryIO) -> FrameTable:
    """The frame table of a seekable file, which depends on its bytes alone. Raises VideoError if it is no video."""
    return table_from_headers(file) or scan_by_decoding(file)
