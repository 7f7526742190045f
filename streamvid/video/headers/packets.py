"""Where a video's packets lie and when they are shown, by its container."""

import struct
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.video.boxes import boxes, find, mp4_track, read_at
from streamvid.video.container import MAX_HEADER_BYTES, MAX_PACKETS
from streamvid.video.ending import whole_packets
from streamvid.video.headers.bits import Flags, Heads, Unproven, require
from streamvid.video.holes import Gaps
from streamvid.video.table import Ints, steps_of

MAX_HEAD_BYTES = 1 << 10
_PIECE_BYTES = 1 << 21
_EMPTY_EDIT = struct.pack(">i", -1)


class Packets(NamedTuple):
    offsets: Ints
    sizes: Ints
    stamps: Ints  # The time of display or, in AVI, of decoding.
    flagged: Flags  # As keyframes, truly or not.
    hidden: Flags  # By an edit list.


class Piece(NamedTuple):
    """Some packets' bytes, with at least MAX_HEAD_BYTES more behind them."""

    first: int  # The number of its first packet.
    base: int  # Its place in the file.
    data: bytes
    starts: Ints
    stops: Ints

    def heads(self, starts: Ints, stops: Ints, width: int) -> Heads:
        """The first bytes of each of these ranges, padded with zeros."""
        windows = np.ndarray(len(self.data) - width + 1, f"V{width}", self.data, strides=(1,))
        heads = windows[starts].view(np.uint8).reshape(-1, width)
        heads *= np.tri(width + 1, width, -1, np.uint8).take(stops - starts, 0, mode="clip")
        return heads


def pieces(file: BinaryIO, packets: Packets) -> Iterator[Piece]:
    offsets, ends, first = packets.offsets, packets.offsets + packets.sizes, 0
    while first < len(offsets):
        start = offsets.item(first)
        stop = max(int(ends.searchsorted(start + _PIECE_BYTES)), first + 1)
        size = ends.item(stop - 1) - start + MAX_HEAD_BYTES
        data = read_at(file, start, size).ljust(size, b"\0")
        yield Piece(first, start, data, offsets[first:stop] - start, ends[first:stop] - start)
        first = stop


def _rows(box: bytes, columns: int, kind: str = ">u4") -> NDArray[Any]:
    """The columns of a box that has a version, a count and so many rows. Raises ValueError if it is too short."""
    return np.frombuffer(box, kind, columns * int.from_bytes(box[4:8]), 8).astype(np.int64).reshape(-1, columns).T


def _spread(values: Ints, repeats: Ints, count: int) -> Ints:
    """The first `count` of the values with their repeats. Raises ValueError if they are too few."""
    return np.repeat(values, steps_of(np.minimum(repeats.cumsum(), count))).reshape(count)


def _has_one_edit(file: BinaryIO, track: tuple[int, int]) -> bool:
    """Whether an MP4 track shows one stretch of its media, after a pause or not."""
    start, _ = next(find(file, boxes, track, b"edts", b"elst"), (0, 0))
    edits = read_at(file, start, 16) if start else bytes(16)
    count = int.from_bytes(edits[4:8])
    return count <= 1 or (count == 2 and edits[0] == 0 and edits[12:] == _EMPTY_EDIT)


def _sample_table(file: BinaryIO, stream: av.VideoStream, first: av.Packet) -> Packets | None:
    """An MP4 track's own lists, which are read a hundred times as fast as its packets, if the demuxer goes by them."""
    track, entries = mp4_track(file, stream.index), stream.index_entries
    count, is_fragmented = len(entries), any(find(file, boxes, (0, file.seek(0, 2)), b"moov", b"mvex"))
    if is_fragmented or not _has_one_edit(file, track) or first.pts is None or not 0 < count <= MAX_PACKETS:
        return None
    parts = boxes(file, *next(find(file, boxes, track, b"mdia", b"minf", b"stbl"), (0, 0)))
    box = {name: read_at(file, start, min(stop - start, 16 + 12 * count)) for name, (start, stop) in islice(parts, 16)}
    try:
        (sizes,), (repeats, steps) = _rows(box[b"stsz"][4:], 1), _rows(box[b"stts"], 2)
        (chunks,) = _rows(box[b"co64"], 1, ">i8") if b"co64" in box else _rows(box[b"stco"], 1)
        first_chunks, per_chunk, descriptions = _rows(box[b"stsc"], 3)
        per_chunk = _spread(per_chunk, steps_of(np.append(first_chunks, len(chunks) + 1))[1:], len(chunks))
        chunk_of, sizes = _spread(np.arange(len(chunks)), per_chunk, count), sizes[:count].reshape(count)
        before, steps = np.cumsum(sizes) - sizes, _spread(steps, repeats, count)
        offsets = chunks[chunk_of] + before - before[(np.cumsum(per_chunk) - per_chunk)[chunk_of]]
        stamps = decoded = np.cumsum(steps) - steps
        if b"ctts" in box:
            repeats, delays = _rows(box[b"ctts"], 2, ">i4")
            stamps = decoded + _spread(delays, repeats, count)
        flagged = np.full(count + 1, b"stss" not in box)
        flagged[(_rows(box.get(b"stss", bytes(8)), 1)[0] - 1).clip(0, count)] = True
    except (KeyError, ValueError):
        return None
    for number in 0, count // 2, count - 1:
        entry = entries[number]
        theirs = entry.pos, entry.size, entry.timestamp - entries[0].timestamp
        if theirs != (offsets[number], sizes[number], decoded[number]):
            return None
    hidden, order = np.zeros(count, bool), np.argsort(stamps, kind="stable")
    for from_one_end in order, order[::-1]:
        hidden[list(takewhile(lambda number: entries[int(number)].is_discard, from_one_end))] = True
    is_plain = (descriptions == 1).all() and offsets[0] == first.pos
    return Packets(offsets, sizes, stamps - stamps[0] + first.pts, flagged[:count], hidden) if is_plain else None


def _demuxed(file: BinaryIO, stream: av.VideoStream, first: av.Packet, rest: Iterator[av.Packet]) -> Packets:
    name, rows = stream.container.format.name, list[Any]()
    is_avi = name == "avi"
    # A stray byte before a picture, as in a laced block, would pass for the first of its start code.
    may_stray = name.startswith("matroska") and stream.codec_context.name == "mpeg4"
    for packet in chain([first], islice(rest, MAX_PACKETS)):
        is_key = packet.is_keyframe
        if packet.is_corrupt or (is_key and packet.has_sidedata("new_extradata")):
            raise Unproven("the demuxer has more to say than bytes")
        if may_stray:
            require(bytes(packet).startswith(b"\0\0\1"), "a packet is not a picture")
        rows += packet.pos, packet.size, packet.dts if is_avi else packet.pts, is_key, packet.is_discard
    require(len(rows) <= 5 * MAX_PACKETS, "it has too many frames")
    try:
        offsets, sizes, stamps, flagged, hidden = np.fromiter(rows, np.int64, len(rows)).reshape(-1, 5).T
    except TypeError:
        raise Unproven("a packet has no place or no time") from None
    # A demuxer passes over damage in silence.
    if is_avi:
        entries = stream.index_entries
        is_whole = len(entries) == len(offsets) and entries[len(entries) - 1].timestamp == stamps[-1]
        require(is_whole, "the index lists other packets")
    elif name.startswith("matroska"):
        gaps = Gaps(file, name)
        gaps.times.frombytes(np.sort(stamps).tobytes())
        gaps.positions.frombytes(offsets.tobytes())
        require(not gaps.lost(), "packets are lost")
        # Its positions are those of blocks. A packet that lies otherwise in its block fails the codec's checks.
        offsets = offsets + read_at(file, offsets.item(0), first.size + MAX_HEADER_BYTES).find(bytes(first))
    return Packets(offsets, sizes, stamps, flagged > 0, hidden > 0)


def list_packets(file: BinaryIO, stream: av.VideoStream) -> tuple[Packets, av.Packet]:
    """All of a stream's packets, which lie in the file in their order, and the first of them."""
    rest = whole_packets(file, stream)
    first, resume = cast(av.Packet, next(rest, None)), file.tell()
    require(first is not None, "it has no packet")
    packets = _sample_table(file, stream, first) if stream.container.format.name.startswith("mov") else None
    if packets is None:
        file.seek(resume)
        packets = _demuxed(file, stream, first, rest)
    ends = packets.offsets + packets.sizes
    require(ends <= np.append(packets.offsets[1:], file.seek(0, 2)), "packets are out of order, or the file is cut")
    require((packets.sizes > 0) & (packets.offsets >= 0), "a packet is empty")
    require(read_at(file, packets.offsets.item(0), first.size) == bytes(first), "packets are not plain byte ranges")
    return packets, first
