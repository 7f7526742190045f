"""Reading a whole video in order, as a player does. This decode defines a video's frames, their numbers and times."""

from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeVar

import av

from streamvid.errors import VideoError
from streamvid.video.clock import Clock
from streamvid.video.container import check_frame_count, decode_or_skip
from streamvid.video.ending import whole_packets

Item = TypeVar("Item")

_WITHOUT_PTS = ("avi", "asf")  # They store only decoding times, from which FFmpeg's guesses can stray.


class Playback:
    """One decode of a stream through its demuxer, which goes on after a bad packet.

    Packets carry their numbers as timestamps, so each frame's `pts` names its packet. `on_packet` sees each packet
    and its number before it is decoded.
    """

    def __init__(
        self, file: BinaryIO, stream: av.VideoStream, on_packet: Callable[[int, av.Packet], object] | None = None
    ) -> None:
        self._file, self._stream, self._on_packet = file, stream, on_packet
        self._stamps: dict[int, int | None] | None = None
        self.refused = 0  # Packets that the decoder could not read.
        self.flawed = 0  # Frames in which it covered up damage.
        self._unanswered = 0  # Packets less frames.

    @property
    def lost(self) -> int:
        """Frames that damage has cost. In a sound video, a packet with no frame is a filler, and costs none."""
        return max(self._unanswered, 0) if self.refused or self.flawed else 0

    def _packets(self) -> Iterator[av.Packet | None]:
        has_pts, delay, guessed = False, 0, self._stream.container.format.name in _WITHOUT_PTS
        for number, packet in enumerate(whole_packets(self._file, self._stream)):
            check_frame_count(number + 1)
            if self._on_packet is not None:
                self._on_packet(number, packet)
            if not packet.is_discard:
                self._unanswered += 1
                if self._stamps is not None:
                    pts, dts = packet.pts, packet.dts
                    if guessed and dts is not None:
                        delay = pts - dts if number == 0 and pts is not None else delay
                        pts = dts + delay
                    # A decoding time stands in only where no packet has more, since it runs ahead of the others.
                    has_pts = has_pts or pts is not None
                    self._stamps[number] = pts if has_pts else dts
            packet.pts, packet.dts = number, None
            yield packet
        yield None

    def __iter__(self) -> Iterator[av.VideoFrame]:
        decoder, any_frame = self._stream.codec_context, False
        for packet in self._packets():
            frames = decode_or_skip(decoder, packet)
            self.refused += frames is None
            for frame in frames or ():
                self._unanswered -= 1
                self.flawed += frame.is_corrupt
                any_frame = True
                yield frame
        if not any_frame:
            raise VideoError(f"it {'is damaged, and ' if self.refused else ''}has no frame that decodes")

    def timed(self, keep: Callable[[av.VideoFrame], Item]) -> Iterator[tuple[int, Item]]:
        """Each frame's time in ticks of the stream's time base, with what `keep` made of the frame as it came."""
        clock = Clock[Item](self._stream)
        self._stamps = clock.awaited
        for frame in self:
            yield from clock.add(-1 if frame.pts is None else frame.pts, frame.key_frame, keep(frame))
        yield from clock.finish()


def damage_note(frames: int, lost: int, flawed: int) -> str:
    """What to tell of a video that keeps `frames` frames; nothing if it is sound."""
    if not (lost or flawed):
        return ""
    return f"damaged: {lost:,} of {frames + lost:,} frames are lost" + (
        f", and {flawed:,} have flaws" if flawed else ""
    )
