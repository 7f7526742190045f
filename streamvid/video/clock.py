"""When a player shows each frame, whatever its timestamp says."""

import heapq
from collections import deque
from typing import Generic, TypeVar

import av

Item = TypeVar("Item")

_MAY_JUMP = 0x200  # AVFMT_TS_DISCONT, which marks broadcast containers such as MPEG-TS.
_JUMP_SECONDS = 10  # In those, a longer step is a new clock, as it is to FFmpeg.
_FASTEST_FPS = 240  # A higher rate in a bitstream is that of its clock.
_MIN_HELD, _MAX_HELD = 4, 40  # Frames. H.264 and HEVC reorder up to 16, and may store each as two fields.


class Clock(Generic[Item]):
    """Gives times, in ticks of the stream's time base, to items that stand for frames in the order of display.

    AVI stamps frames in the order of decoding, so items are held back until their stamps can be sorted. Where the
    clock goes back, or jumps in a container that allows that, it is made to run on.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        tick = stream.time_base or 1
        # The bitstream's rate comes first, since FFmpeg's guess is far off where few packets have stamps.
        coded = stream.codec_context.framerate or 0
        self.step = max(round(1 / ((coded if 1 <= coded <= _FASTEST_FPS else stream.guessed_rate or 25) * tick)), 1)
        self._shortest = int(1 / (_FASTEST_FPS * tick))
        may_jump = stream.container.format.flags & _MAY_JUMP
        self._jump = max(int(_JUMP_SECONDS / tick), 3 * self.step) if may_jump else 1 << 63
        self.awaited: dict[int, int | None] = {}  # The stamps of packets whose frames have not come, by number.
        self.hidden_keyframes: list[int] = []  # Their packets' numbers. An edit starts at one, or soon after.
        self._items, self._stamps = deque[Item](), list[int]()
        self._latest: int | None = None  # The greatest stamp since the last break.
        self._shown: int | None = None  # The last time that was given.
        self._newest_packet, self._offset = -1, 0

    def length(self, duration: int | None) -> int:
        """How long a frame lasts, given what a raw stream's parser makes of it."""
        return duration if duration and duration >= self._shortest else self.step

    def add(self, packet: int, is_key: bool, item: Item) -> list[tuple[int, Item]]:
        """Note the next frame, which came from this packet, and give the (time, item) pairs that are now settled."""
        latest, awaited, items, settled = self._latest, self.awaited, self._items, []
        try:
            stamp = awaited.pop(packet)
        except KeyError:  # A packet's second frame stands in for that of an earlier one, if that gave none.
            oldest = next(iter(awaited), packet)
            stamp = awaited.pop(oldest) if oldest < packet else None
        if stamp is None:
            stamp = 0 if latest is None else latest + self.step
        if latest is None or 0 < stamp - latest <= self._jump:
            self._latest = stamp
        elif self._is_break(stamp - latest, packet, is_key):
            settled = self.finish()
            self._latest, self._offset = stamp, (self._shown or 0) + self.step - stamp
        if packet > self._newest_packet:
            self._newest_packet = packet
        items.append(item)
        heapq.heappush(self._stamps, stamp)
        while len(items) > _MIN_HELD and not (awaited and self._awaits_an_earlier_stamp()):
            settled.append(self._next())
        return settled

    def _is_break(self, lead: int, packet: int, is_key: bool) -> bool:
        """Reordering puts a stamp a few frames back, but not across a keyframe that was stored after all before it."""
        if lead > self._jump or lead < -_MAX_HELD * self.step:
            return True
        newest = self._newest_packet
        return packet > newest and (is_key or any(newest < number < packet for number in self.hidden_keyframes))

    def _awaits_an_earlier_stamp(self) -> bool:
        earliest, awaited = self._stamps[0], self.awaited
        while awaited and (oldest := next(iter(awaited))) < self._newest_packet - _MAX_HELD:
            del awaited[oldest]  # It held no frame.
        for stamp in awaited.values():
            if stamp is not None and stamp < earliest:
                return len(self._items) < _MAX_HELD
        return False

    def _next(self) -> tuple[int, Item]:
        time = heapq.heappop(self._stamps) + self._offset
        if self._shown is not None and time <= self._shown:
            time = self._shown + 1
        self._shown = time
        return time, self._items.popleft()

    def finish(self) -> list[tuple[int, Item]]:
        """The pairs that are still held."""
        return [self._next() for _ in range(len(self._items))]
