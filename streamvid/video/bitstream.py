"""The little that must be read from inside packets: which frames are never referenced, and packed B-frames."""

import re
from typing import NamedTuple

_VOP = b"\x00\x00\x01\xb6"
_TIME_CODE = b"\x00\x00\x01\xb3"
_PLACEHOLDER_BYTES = 19  # FFmpeg takes a packet up to this size for the stand-in of a packed frame.
_ANNEX_B_UNIT = re.compile(rb"\x00\x00\x01(.)", re.DOTALL)


class Unit(NamedTuple):
    """The bytes of the file that a decoder works on when it is given one packet."""

    offset: int
    size: int
    droppable: bool


def mpeg4_headers(packet: bytes) -> bytes:
    """What comes before a packet's picture, without the time code that differs between keyframes."""
    return packet[: packet.find(_VOP)].partition(_TIME_CODE)[0]


class Splitter:
    """Turns a stream's packets, in order, into one Unit each."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._codec = codec
        self._length_bytes = (extradata[4] & 3) + 1 if extradata[:1] == b"\x01" and len(extradata) > 4 else 0
        self._waiting: Unit | None = None

    def unit(self, offset: int, packet: bytes) -> Unit:
        if self._codec == "mpeg4":
            return self._mpeg4_unit(offset, packet)
        return Unit(offset, len(packet), self._codec == "h264" and self._is_h264_leaf(packet))

    def _is_h264_leaf(self, packet: bytes) -> bool:
        """Whether every NAL unit has a reference index of 0. Parameter sets never have."""
        if not self._length_bytes:
            return not any(header[0] & 0x60 for header in _ANNEX_B_UNIT.findall(packet))
        at = self._length_bytes
        while at < len(packet):
            if packet[at] & 0x60:
                return False
            at += self._length_bytes + int.from_bytes(packet[at - self._length_bytes : at])
        return True

    def _mpeg4_unit(self, offset: int, packet: bytes) -> Unit:
        """Undo XviD's packing: a B-frame rides behind a P-frame, and is decoded in place of the next packet."""

        def part(start: int, stop: int) -> Unit:
            kind = packet.find(_VOP, start, stop) + len(_VOP)
            return Unit(offset + start, stop - start, len(_VOP) <= kind < stop and packet[kind] >> 6 == 2)

        second = packet.find(_VOP, packet.find(_VOP) + 1)
        if second > 0:
            self._waiting = part(second, len(packet))
            return part(0, second)
        whole, waiting = part(0, len(packet)), self._waiting
        self._waiting = whole if waiting and len(packet) > _PLACEHOLDER_BYTES else None
        return waiting or whole
