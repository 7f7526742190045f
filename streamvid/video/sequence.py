"""Reading a whole video in order, as a player does. This decode defines a video's frames, their numbers and times."""

import functools
import logging
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO, TypeVar

import av

from streamvid.errors import VideoError
from streamvid.video.clock import Clock
from streamvid.video.container import check_frame_count, decode_or_skip
from streamvid.video.ending import whole_packets
from streamvid.video.holes import AviIndex, Gaps

Item = TypeVar("Item")

_WITHOUT_PTS = ("avi", "asf")  # They store only decoding times, from which FFmpeg's guesses can stray.
_WITHOUT_STAMPS = ("h264", "hevc")
_INDEXED = ("avi", "mov")  # Their indexes list every packet.
_MAX_REORDERED = 16


class Playback:
    """One decode of a stream through its demuxer, which goes on after a bad packet.

    Packets carry their numbers as timestamps, so each frame's `pts` names its packet. `on_packet` sees each packet
    and its number before it is decoded.
    """

    def __init__(
        self, file: BinaryIO, stream: av.VideoStream, on_packet: Callable[[int, av.Packet], object] | None = None
    ) -> None:
        self._file, self._stream, self._on_packet = file, stream, on_packet
        self._format, self._codec = stream.container.format.name, stream.codec_context.name
        self._clock: Clock[Any] | None = None
        self._index, self._gaps = AviIndex(stream), Gaps(file, self._format)
        self._first_stamps: list[int] = []
        self._due = self._given = self._corrupt = 0  # Packets that should give a frame, frames, and those with flaws.
        self._has_ended = False
        self.refused = 0  # Packets that the decoder could not read.
        self.lost_start: int | None = None  # The time at which the video starts, if damage came before any frame.

    @property
    def lost(self) -> int:
        """Frames that damage has cost. In a sound video, a packet with no frame is a filler, and costs none."""
        has_no_fillers = self._has_ended and self._codec == "libdav1d"  # It may drop a bad packet with no error.
        is_damaged = self.refused or self._corrupt or self._index.skipped or has_no_fillers
        unanswered = max(self._due - self._given, 0) if is_damaged else 0
        return max(unanswered + self._index.skipped, self._gaps.lost())

    @property
    def flawed(self) -> int:
        """Frames in which the decoder covered up damage, or that it made up for a packet that it refused."""
        return max(self._corrupt, self.refused - max(self._due - self._given, 0))

    def _stamper(self, clock: Clock[Any]) -> Callable[[int, av.Packet], int | None]:
        """What gives each packet, in turn, its stamp."""
        has_pts, delay, elapsed = False, 0, 0

        def stored(number: int, packet: av.Packet) -> int | None:
            nonlocal has_pts
            # A decoding time stands in only where no packet has more, since it runs ahead of the others.
            pts = packet.pts
            has_pts = has_pts or pts is not None
            return pts if has_pts else packet.dts

        def delayed(number: int, packet: av.Packet) -> int | None:
            nonlocal delay
            if (dts := packet.dts) is None:
                return packet.pts
            if number == 0 and (pts := packet.pts) is not None:
                # Xvid leaves empty chunks after the first frame while it waits for B-frames. They are no pause.
                delay = min(pts - dts, clock.step) if self._format == "avi" else pts - dts
                return pts
            return dts + delay

        def summed(number: int, packet: av.Packet) -> int:
            nonlocal elapsed
            stamp, elapsed = elapsed, elapsed + clock.length(packet.duration)
            return stamp

        return delayed if self._format in _WITHOUT_PTS else summed if self._format in _WITHOUT_STAMPS else stored

    def __iter__(self) -> Iterator[av.VideoFrame]:
        decoder, clock, on_packet, gaps = self._stream.codec_context, self._clock, self._on_packet, self._gaps
        packets = whole_packets(self._file, self._stream)
        if self._format == "avi":
            packets = self._index.restamped(packets)
        stamp_of = clock and self._stamper(clock)
        seeks_gaps, position, is_theora = clock and not self._format.startswith(_INDEXED), 0, self._codec == "theora"
        for number, packet in enumerate(chain(packets, [None])):
            is_header = False
            if packet is not None:
                check_frame_count(number + 1)
                if on_packet is not None:
                    on_packet(number, packet)
                is_header = is_theora and bytes(packet)[0] > 0x7F  # Each link of a chained Ogg file has its own.
                if packet.is_discard:
                    if clock and packet.is_keyframe:
                        clock.hidden_keyframes.append(number)
                elif not is_header:
                    self._due += 1
                    if clock and stamp_of:
                        clock.awaited[number] = stamp = stamp_of(number, packet)
                        if self._due <= _MAX_REORDERED and stamp is not None:
                            self._first_stamps.append(stamp)
                if seeks_gaps:
                    position = max(position, packet.pos or 0)
                    if packet.is_corrupt:
                        gaps.marks.append(self._given)
                packet.pts, packet.dts = number, None
            if (frames := decode_or_skip(decoder, packet)) is None:
                if not is_header:
                    self.refused += 1
                    gaps.marks.append(self._given)
                continue
            for frame in frames:
                if self.refused and not self._given:
                    self.lost_start = min(self._first_stamps, default=None)
                if frame.is_corrupt:
                    self._corrupt += 1
                    gaps.marks.append(self._given)
                if seeks_gaps:
                    gaps.positions.append(position)
                self._given += 1
                yield frame
        self._has_ended = True
        if not self._given:
            raise VideoError(f"it {'is damaged, and ' if self.refused else ''}has no frame that decodes")

    def timed(self, keep: Callable[[av.VideoFrame], Item]) -> Iterator[tuple[int, Item]]:
        """Each frame's time in ticks of the stream's time base, with what `keep` made of the frame as it came."""
        self._clock = clock = Clock[Item](self._stream)
        add, note = clock.add, self._gaps.times.append
        for frame in self:
            packet = frame.pts
            for pair in add(-1 if packet is None else packet, frame.key_frame, keep(frame)):
                note(pair[0])
                yield pair
        for pair in clock.finish():
            note(pair[0])
            yield pair


def damage_note(frames: int, lost: int, flawed: int) -> str:
    """What to tell of a video that keeps `frames` frames; nothing if it is sound."""
    if not lost:
        return f"damaged: {flawed:,} of {frames:,} frames have flaws" if flawed else ""
    flaws = f", and {flawed:,} have flaws" if flawed else ""
    return f"damaged: {lost:,} of {frames + lost:,} frames are lost{flaws}"


@functools.lru_cache(maxsize=1 << 16)
def warn_once(message: str) -> None:
    logging.getLogger("streamvid").warning("%s", message)
