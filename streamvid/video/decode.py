"""Decoding chosen frames, from no more packets than they need."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, BinaryIO

import av
import numpy as np

from streamvid.errors import VideoError
from streamvid.video import nvdec
from streamvid.video.container import STRICT, configure, decode_or_skip, new_decoder, open_video, packet_of
from streamvid.video.sequence import Playback, warn_once
from streamvid.video.table import NO_ENTRY, FrameTable, kind_of

# Codecs whose keyframes reset all that later frames use, by their standards, and those that code each frame alone.
REFRESHING = ("h264", "hevc", "mpeg4", "vp8", "vp9", "libdav1d", "mpeg1video", "mpeg2video")
SELF_CONTAINED = ("prores", "dnxhd", "dvvideo", "rawvideo", "v210", "huffyuv", "ffvhuff", "utvideo")
_FLUSHING = {*REFRESHING, *SELF_CONTAINED} - {"mpeg1video", "mpeg2video"}  # Others keep pictures or tables on a flush.
# A run is read in pieces of about this many bytes, so that memory does not grow with the keyframe interval.
_READ_BYTES = 1 << 23
_MAX_HELD = 16  # Frames that may be shown before a reference of theirs.


@dataclass
class _Run:
    """Packets `first` to `last`, decoded in one go. `frames` maps each wanted packet to its frame number."""

    first: int
    last: int
    first_frame: int  # The number of the frame that `first` is the entry to.
    frames: dict[int, int]


def _runs(table: FrameTable, numbers: list[int]) -> list[_Run]:
    runs: list[_Run] = []
    if len(table.entry_packets):
        rising = np.array(numbers, np.int64)
        entries = table.entry_frames.searchsorted(rising, "right") - 1
        starts, packets = table.entry_packets[entries].tolist(), table.frame_packets[rising].tolist()
        for number, entry, start, packet in zip(numbers, entries.tolist(), starts, packets, strict=True):
            if start == NO_ENTRY:
                continue
            if not runs or not runs[-1].first <= start <= runs[-1].last + 1:
                runs.append(_Run(start, packet, table.entry_frames.item(entry), {}))
            run = runs[-1]
            run.frames[packet] = number
            if packet > run.last:
                run.last = packet
    return runs


def _entries_within(table: FrameTable, run: _Run) -> list[int]:
    entries = table.entry_packets
    return entries[(entries >= run.first) & (entries <= run.last)].tolist()


def _packets(file: BinaryIO, table: FrameTable, run: _Run) -> Iterator[av.Packet | None]:
    """The packets that a run needs, each with its number as its timestamp, and then None to drain."""
    span = slice(run.first, run.last + 1)
    offsets, sizes, droppable = table.offsets[span].tolist(), table.sizes[span].tolist(), table.droppable[span].tolist()
    start, data = 0, memoryview(b"")
    # Some decoders, such as PNG's, take a packet that is not flagged for a difference from the one before.
    keys = () if table.codec in REFRESHING else set(_entries_within(table, run))
    for number, (offset, size, spare) in enumerate(zip(offsets, sizes, droppable, strict=True), run.first):
        if spare and number not in run.frames:
            continue
        if not start <= offset <= start + len(data) - size:
            start = file.seek(offset)
            data = memoryview(file.read(max(size, min(offsets[-1] + sizes[-1] - offset, _READ_BYTES))))
            if len(data) < size:
                raise VideoError("it is shorter than its frame table says")
        packet = packet_of(data[offset - start : offset - start + size])
        packet.pts = number
        if number in keys:
            packet.is_keyframe = True
        yield packet
    yield None


def _new_decoder(table: FrameTable, gpu: int | None) -> av.VideoCodecContext | None:
    decoder = new_decoder(table.codec) if gpu is None else nvdec.new_decoder(table, gpu)
    if decoder is None:
        return None
    options = STRICT if table.from_headers else {}
    if table.siting:
        options = {**options, "chroma_sample_location": table.siting}
    configure(decoder, **options)
    decoder.width, decoder.height = table.width, table.height
    decoder.colorspace, decoder.color_range = table.colorspace, table.color_range
    decoder.color_trc, decoder.color_primaries = table.transfer, table.primaries
    if table.codec not in REFRESHING:
        decoder.pix_fmt, decoder.field_order = table.pix_fmt, table.field_order
        decoder.bits_per_coded_sample = table.coded_bits
    decoder.reorder_depth = table.reorder_depth
    decoder.extradata = bytes.fromhex(table.extradata) or None
    if table.codec_tag:
        decoder.codec_tag = table.codec_tag
    return decoder


class _Surprise(Exception):
    """The decoder has met something that the table does not know of."""


def _trusted(
    decoder: av.VideoCodecContext, packets: Iterator[av.Packet | None], table: FrameTable, run: _Run
) -> Iterator[av.VideoFrame]:
    """A run's frames, where the scan has tried the decoder on them."""
    awaited: set[int | None] = set(run.frames)
    for packet in packets:
        frames = decode_or_skip(decoder, packet)
        if frames is None and table.steady:
            raise _Surprise
        for frame in frames or ():
            if frame.pts in awaited:
                if table.codec == "mpeg4" and frame.interlaced_frame and table.droppable[frame.pts]:
                    raise _Surprise  # Such B-frames depend on each other, which some stored tables do not say.
                awaited.remove(frame.pts)
                yield frame
        if not awaited:
            return


def _watched(
    decoder: av.VideoCodecContext, packets: Iterator[av.Packet | None], table: FrameTable, run: _Run
) -> Iterator[av.VideoFrame]:
    """A run's frames, where the scan has read only headers.

    Some damage shows only on its frame, which may come out after those that are predicted from it. So a frame is held
    until all that were decoded before it are out.
    """
    awaited: set[int | None] = set(run.frames)
    # These lack their references.
    leading = set(table.frame_packets[max(run.first_frame - _MAX_HELD, 0) : run.first_frame].tolist())
    inside: list[Any] = []  # The packets whose frames are still to come, rising.
    held: deque[Any] = deque()
    kind = table.kind
    for packet in packets:
        if packet is not None and (number := packet.pts) not in leading:
            inside.append(number)
        for frame in decoder.decode(packet):
            if (number := frame.pts) not in inside:
                continue
            inside.remove(number)
            if frame.is_corrupt or (number in awaited and kind_of(frame) != kind):
                raise _Surprise
            if number in awaited:
                awaited.remove(number)
                held.append(frame)
        while held and (packet is None or not inside or held[0].pts < inside[0] or len(held) > _MAX_HELD):
            yield held.popleft()


class Selection:
    """Some frames of a video, and the runs of packets that hold them."""

    def __init__(self, table: FrameTable, numbers: Iterable[int]) -> None:
        self._table, self._numbers = table, sorted(set(numbers))
        self._runs = _runs(table, self._numbers)

    def byte_ranges(self) -> list[tuple[int, int]]:
        """Rising (start, stop) ranges of the file that `decode` will read, but for those of a decode from the start."""
        offset, size = self._table.offsets.item, self._table.sizes.item
        ranges = [(offset(run.first), offset(run.last) + size(run.last)) for run in self._runs]
        # An edit list may go backward through the file.
        return ranges if all(a <= b for a, b in pairwise(chain.from_iterable(ranges))) else []

    def decode_from_entries(self, file: BinaryIO, gpu: int | None = None) -> Iterator[tuple[int, av.VideoFrame]]:
        """Those of the frames that a bare decoder gives when fed from the table's entry points; with `gpu`, NVDEC.

        It stops at damage that the table does not know of, before any frame that depends on it.
        """
        table, decoder = self._table, None
        with contextlib.suppress(av.FFmpegError, av.codec.codec.UnknownCodecError, _Surprise):
            for run in self._runs:
                if decoder is not None and table.steady and table.codec in _FLUSHING:
                    decoder.flush_buffers()
                elif (decoder := _new_decoder(table, gpu)) is None:
                    return
                decode = _watched if table.from_headers and gpu is None else _trusted
                for frame in decode(decoder, _packets(file, table, run), table, run):
                    yield run.frames[frame.pts], frame if gpu is None else nvdec.as_stored(frame, table)  # type: ignore[index]

    def decode(self, file: BinaryIO) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (number, frame) once for each distinct number: the frame that a sequential decode gives there."""
        missing, table = set(self._numbers), self._table
        for number, frame in self.decode_from_entries(file):
            missing.remove(number)
            yield number, frame
        if not missing:
            return
        if table.from_headers:
            name = getattr(file, "name", "A video")
            warn_once(f"{name} is damaged or irregular, so some of its clips are decoded from its start.")
        with open_video(file) as stream:
            for number, frame in enumerate(Playback(file, stream)):
                if number in missing:
                    if table.from_headers and frame.pts != table.frame_packets[number]:
                        raise VideoError(f"damage has moved frame {number:,} from where its headers put it")
                    missing.remove(number)
                    yield number, frame
                    if not missing:
                        return
        raise VideoError(f"it ends before frame {min(missing)}, but its frame table lists {len(table)}")
