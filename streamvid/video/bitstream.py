"""The little that must be read from inside packets: which frames are never referenced, and packed B-frames."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_VOP = b"\x00\x00\x01\xb6"
_TIME_CODE = b"\x00\x00\x01\xb3"
_PLACEHOLDER_BYTES = 19  # FFmpeg takes a packet up to this size for the stand-in of a packed frame.
_ANNEX_B_UNIT = re.compile(rb"\x00\x00\x01(?=(..))", re.DOTALL)
_HEVC_LEAVES = (0, 2, 4, 6, 8)  # TRAIL_N, TSA_N, STSA_N, RADL_N and RASL_N.
_HEVC_NOTES = (35, 38, 39, 40)  # Delimiters, filler and SEI.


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
        # The configuration records of H.264 and HEVC give the size of each NAL unit's length. Annex B has none.
        at = 21 if codec == "hevc" else 4
        settings = extradata[at] if extradata[:1] == b"\x01" and len(extradata) > at else None
        self._length_bytes = 0 if settings is None else (settings & 3) + 1
        self._temporal_layers = (settings or 0) >> 3 & 7  # Of HEVC; 0 if unknown.
        self._waiting: Unit | None = None

    def unit(self, offset: int, packet: bytes) -> Unit:
        if self._codec == "mpeg4":
            return self._mpeg4_unit(offset, packet)
        return Unit(offset, len(packet), self._is_leaf(packet))

    def _is_leaf(self, packet: bytes) -> bool:
        """Whether no other frame can depend on a packet."""
        headers = self._nal_headers(packet)
        if self._codec == "h264":  # Every reference index is 0. Those of parameter sets never are.
            return not any(header & 0x6000 for header in headers)
        # Pictures of these types are referred to only by higher temporal layers.
        return self._codec == "hevc" and all(
            header >> 9 in _HEVC_NOTES or (header >> 9 in _HEVC_LEAVES and header & 7 == self._temporal_layers)
            for header in headers
        )

    def _nal_headers(self, packet: bytes) -> Iterator[int]:
        """The first two bytes of each NAL unit."""
        if not self._length_bytes:
            yield from (int.from_bytes(header) for header in _ANNEX_B_UNIT.findall(packet + b"\0"))
            return
        at = self._length_bytes
        while at < len(packet):
            yield int.from_bytes(packet[at : at + 2].ljust(2, b"\0"))
            at += self._length_bytes + int.from_bytes(packet[at - self._length_bytes : at])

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
