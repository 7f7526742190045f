"""Building a frame table: one full decode, then a trial of every place where the loader may enter."""

import dataclasses
import io
import zlib
from array import array
from typing import BinaryIO

import av
import numpy as np
from av.video.frame import PictureType

from streamvid.errors import VideoError
from streamvid.video.bitstream import Splitter, mpeg4_headers
from streamvid.video.container import Orientation, check_frame_count, check_length, open_video, whole_packets
from streamvid.video.decode import Selection
from streamvid.video.table import FrameTable, Ints

_TRIAL_FRAMES = 3  # Frames after each keyframe that must come out right when decoding starts there.
_MAX_HEADER_BYTES = 16  # Containers put a packet's position up to this far before its data.
_SMALL_BYTES = 1 << 24  # Such a file is scanned in memory, where looking back at each packet costs no read.
_NONE: Ints = np.zeros(0, np.int64)


def _fingerprint(frame: av.VideoFrame) -> int:
    """A checksum of the first plane, without the padding of its rows."""
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]
    return zlib.crc32(np.ascontiguousarray(rows[:, : plane.width]))  # type: ignore[arg-type]


class _Pass:
    """One sequential decode. Packets carry their numbers as timestamps, so each frame names its packet."""

    def __init__(self, file: BinaryIO, stream: av.VideoStream, file_size: int) -> None:
        self.file, self.stream, self.decoder = file, stream, stream.codec_context
        self.splitter = Splitter(self.decoder.name, self.decoder.extradata or b"")
        self.units, self.packet_times, self.frame_packets = array("q"), array("q"), array("q")
        self.keyframes: set[int] = set()
        # An MPEG-4 I-frame depends on nothing but headers. Where they repeat the first packet's, it needs no trial.
        self.sure: set[int] = set()
        self._first_headers: bytes | None = None
        self._same_headers: set[int] = set()
        self.fingerprints: dict[int, int] = {}
        self.addressable = True  # Whether packets can be read as plain byte ranges, without the demuxer.
        self.first_frame: av.VideoFrame | None = None
        self._trial_until = _TRIAL_FRAMES
        for packet in whole_packets(stream, file_size):
            self._add_packet(packet)
            self._add_frames(packet)
        self._add_frames(None)

    def _add_packet(self, packet: av.Packet) -> None:
        number = len(self.packet_times)
        check_frame_count(number + 1)
        time = packet.dts if packet.pts is None else packet.pts
        if time is None:
            step = round(1 / ((self.stream.guessed_rate or 25) * (self.stream.time_base or 1)))
            time = self.packet_times[-1] + step if number else 0
        self.packet_times.append(time)
        if packet.is_keyframe:
            self.keyframes.add(number)
        if self.addressable:
            data, position, resume = bytes(packet), packet.pos or 0, self.file.tell()
            self.file.seek(position)
            skip = self.file.read(len(data) + _MAX_HEADER_BYTES).find(data)
            self.file.seek(resume)
            self.addressable = skip >= 0 and not packet.has_sidedata("new_extradata")
            if packet.is_keyframe and self.decoder.name == "mpeg4":
                self._note_headers(number, mpeg4_headers(data))
            self.units.extend(self.splitter.unit(position + skip, data))
        packet.pts, packet.dts = number, None

    def _note_headers(self, number: int, headers: bytes) -> None:
        if number == 0:
            self._first_headers = headers
        elif headers == self._first_headers:
            self._same_headers.add(number)
        else:
            self._first_headers = None

    def _add_frames(self, packet: av.Packet | None) -> None:
        for frame in self.decoder.decode(packet):
            number, source = len(self.frame_packets), -1 if frame.pts is None else frame.pts
            self.first_frame = self.first_frame or frame
            self.frame_packets.append(source)
            if self.addressable and self.decoder.name == "mpeg4":  # Checks the unpacking against FFmpeg's.
                self.addressable = self.units[3 * source + 2] == (frame.pict_type == PictureType.B)
            if source in self._same_headers and frame.pict_type == PictureType.I:
                self.sure.add(source)
            elif source in self.keyframes:
                self._trial_until = number + _TRIAL_FRAMES
            if number < self._trial_until and self.addressable:
                self.fingerprints[number] = _fingerprint(frame)

    def table(self) -> FrameTable:
        """The table, with no entry points yet."""
        frame, decoder = self.first_frame, self.decoder
        if frame is None:
            raise VideoError("it has no frame that decodes")
        frame_packets = np.array(self.frame_packets)
        self.addressable &= frame_packets.min() >= 0 and len(np.unique(frame_packets)) == len(frame_packets)
        offsets, sizes, droppable = np.array(self.units).reshape(-1, 3).T
        try:
            tag = decoder.codec_tag
        except UnicodeDecodeError:
            tag = ""
        return FrameTable(
            codec=decoder.name,
            codec_tag=tag if len(tag) == 4 and tag.isprintable() else "",
            extradata=(decoder.extradata or b"").hex(),
            reorder_depth=decoder.reorder_depth,
            width=frame.width,
            height=frame.height,
            pix_fmt=frame.format.name,
            colorspace=int(frame.colorspace),
            color_range=int(frame.color_range),
            pixel_aspect=float(self.stream.sample_aspect_ratio or 1),
            orientation=Orientation.of(frame),
            time_base=float(self.stream.time_base or 1),
            # Sorted, because AVI stamps packets in the order of decoding.
            pts=np.sort(np.array(self.packet_times)[frame_packets]),
            frame_packets=frame_packets,
            offsets=offsets,
            sizes=sizes,
            droppable=droppable,
            entry_packets=_NONE,
            entry_frames=_NONE,
        )


def _with_entries(table: FrameTable, entries: list[tuple[int, int]]) -> FrameTable:
    packets, frames = np.array(entries, np.int64).T
    return dataclasses.replace(table, entry_packets=packets, entry_frames=frames)


def _trusted_entries(file: BinaryIO, table: FrameTable, full: _Pass) -> list[tuple[int, int]]:
    """The (packet, frame) keyframes from which a new decoder repeats the full decode's pixels."""
    # Frames that are stored after a keyframe but shown before it stay with the entry before.
    keyframes = [(p, frame) for frame, p in enumerate(full.frame_packets) if frame and p in full.keyframes]
    candidates = [(0, 0), *keyframes]
    ends = [frame for _, frame in keyframes] + [len(table)]
    trusted: list[tuple[int, int]] = []
    for (packet, first), end in zip(candidates, ends, strict=True):
        # Where every frame is a keyframe, the trial of one speaks for the next.
        if packet in full.sure or (end == first + 1 and trusted[-1:] == [(packet - 1, first - 1)]):
            trusted.append((packet, first))
            continue
        numbers = list(range(first, min(first + _TRIAL_FRAMES, end)))
        frames = Selection(_with_entries(table, [(packet, 0)]), numbers).decode_from_entries(file)
        if {n: _fingerprint(frame) for n, frame in frames} == {n: full.fingerprints[n] for n in numbers}:
            trusted.append((packet, first))
        elif not trusted:
            break
    return trusted


def scan(file: BinaryIO) -> FrameTable:
    """Decode a seekable file once and describe it. Headers miscount frames, so only a decode can tell."""
    file_size = file.seek(0, 2)
    if file_size <= _SMALL_BYTES:
        file.seek(0)
        file = io.BytesIO(file.read())
    check_length(file)
    with open_video(file) as stream:
        full = _Pass(file, stream, file_size)
        table = full.table()
    if full.addressable and (entries := _trusted_entries(file, table, full)):
        return _with_entries(table, entries)
    return dataclasses.replace(table, frame_packets=_NONE, offsets=_NONE, sizes=_NONE, droppable=_NONE)
