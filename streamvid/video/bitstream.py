"""The little that must be read from inside packets: unreferenced frames, parameters, and packed B-frames."""

import re
from collections.abc import Iterator
from typing import NamedTuple

VOP = b"\x00\x00\x01\xb6"
TIME_CODE = b"\x00\x00\x01\xb3"
PLACEHOLDER_BYTES = 19  # FFmpeg takes a packet up to this size for the stand-in of a packed frame.
_START_CODE = re.compile(rb"\x00\x00\x01")
_HEVC_LEAVES = (0, 2, 4, 6, 8)  # TRAIL_N, TSA_N, STSA_N, RADL_N and RASL_N.
_HEVC_NOTES = (35, 38, 39, 40)  # Delimiters, filler and SEI.
_VP9_KEYFRAMES = tuple(
    bytes([0x82 | bits]) + b"\x49\x83\x42" for bits in (0, 1, 16, 17, 32, 33)
)  # Shown, to profile 2.


class Unit(NamedTuple):
    """The bytes of the file that a decoder works on when it is given one packet."""

    offset: int
    size: int
    droppable: bool


def mpeg4_headers(packet: bytes) -> bytes:
    """What comes before a packet's picture, without the time code that differs between keyframes."""
    return packet[: packet.find(VOP)].partition(TIME_CODE)[0]


def _mpeg4_kind(packet: bytes, start_code: int) -> int | None:
    """Of the picture whose start code lies there: 0 for an I-frame, and 2 for a B-frame."""
    return packet[start_code + 4] >> 6 if 0 <= start_code < len(packet) - 4 else None


class Splitter:
    """Turns a stream's packets, in order, into one Unit each."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._codec, self._extradata, self._count = codec, extradata, 0
        self.parameters_change = False  # H.264 or HEVC: a packet holds a parameter set that the extradata lacks.
        self.headers_change = False  # MPEG-4: an I-frame has other headers than the first.
        # Packets that depend on nothing before them: VP9's keyframes, and MPEG-4's that repeat the first headers.
        self.fresh_starts: set[int] = set()
        self._first_headers = b""
        # The configuration records of H.264 and HEVC give the size of each NAL unit's length. Annex B has none.
        at = 21 if codec == "hevc" else 4
        settings = extradata[at] if extradata[:1] == b"\x01" and len(extradata) > at else None
        self._length_bytes = 0 if settings is None else (settings & 3) + 1
        self._temporal_layers = (settings or 0) >> 3 & 7  # Of HEVC; 0 if unknown.
        self._waiting: Unit | None = None

    def unit(self, offset: int, packet: bytes) -> Unit:
        self._count += 1
        if self._codec == "mpeg4":
            return self._mpeg4_unit(offset, packet)
        if self._codec == "vp9" and packet.startswith(_VP9_KEYFRAMES):
            self.fresh_starts.add(self._count - 1)
        return Unit(offset, len(packet), self._codec in ("h264", "hevc") and self._is_leaf(packet))

    def _is_leaf(self, packet: bytes) -> bool:
        """Whether no other frame can depend on a packet."""
        leaf = True
        for start, stop in self._nal_units(packet):
            header = int.from_bytes(packet[start : start + 2].ljust(2, b"\0"))
            if self._codec == "h264":  # Every reference index is 0. Those of parameter sets never are.
                leaf, is_parameters = leaf and not header & 0x6000, header >> 8 & 31 in (7, 8)
            else:  # Pictures of these types are referred to only by higher temporal layers.
                kind = header >> 9
                leaf &= kind in _HEVC_NOTES or (kind in _HEVC_LEAVES and header & 7 == self._temporal_layers)
                is_parameters = kind in (32, 33, 34)
            if is_parameters and packet[start:stop].rstrip(b"\0") not in self._extradata:
                self.parameters_change = True
        return leaf

    def _nal_units(self, packet: bytes) -> Iterator[tuple[int, int]]:
        """Where each NAL unit starts and stops."""
        if not self._length_bytes:
            starts = [code.end() for code in _START_CODE.finditer(packet)]
            yield from zip(starts, [start - 3 for start in starts[1:]] + [len(packet)], strict=False)
            return
        at = self._length_bytes
        while at < len(packet):
            stop = at + int.from_bytes(packet[at - self._length_bytes : at])
            yield at, stop
            at = stop + self._length_bytes

    def _note_headers(self, number: int, packet: bytes) -> None:
        headers = mpeg4_headers(packet)
        if number == 0:
            self._first_headers = headers
        elif headers == self._first_headers and not self.headers_change:
            self.fresh_starts.add(number)
        elif headers:
            self.headers_change = True

    def _mpeg4_unit(self, offset: int, packet: bytes) -> Unit:
        """Undo XviD's packing: a B-frame rides behind a P-frame, and is decoded in place of the next packet."""
        first = packet.find(VOP)
        kind, second = _mpeg4_kind(packet, first), packet.find(VOP, first + 1)
        if kind == 0:
            self._note_headers(self._count - 1, packet)
        if second > 0:
            self._waiting = Unit(offset + second, len(packet) - second, _mpeg4_kind(packet, second) == 2)
            return Unit(offset, second, kind == 2)
        whole, waiting = Unit(offset, len(packet), kind == 2), self._waiting
        self._waiting = whole if waiting and len(packet) > PLACEHOLDER_BYTES else None
        return waiting or whole
