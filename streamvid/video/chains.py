"""The chains of sized pieces that containers are made of, read where a demuxer passes over a fault in silence."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from typing import BinaryIO

from streamvid.video.boxes import SEGMENT, element_of, read_at

CHAINED = ("matroska", "flv")  # The formats whose chains `breaks` can follow.
_EBML, _CLUSTER = 0x1A45DFA3, 0x1F43B675
# All else that may lie in a Matroska segment, and then in a cluster.
_ELEMENTS = {_EBML, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367, 0xEC, 0xBF}
_ELEMENTS |= {0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF}
_FLV_TAGS = (8, 9, 18)
_START_CODE, _PACK = b"\0\0\1", 0xBA


def segment_end(head: bytes) -> int:
    """Where the Matroska file that starts with these bytes says that it ends, or 0."""
    start = sum(element_of(head)[1:])
    name, header, size = element_of(head[start:])
    return start + header + size if name == SEGMENT and size else 0


def _step(name: str, head: bytes) -> int:
    """How far it is from the piece that starts with these bytes to the next, or 0 if they start none."""
    if name == "flv":
        if head.startswith(b"FLV"):
            return int.from_bytes(head[5:9]) + 4
        return 15 + int.from_bytes(head[1:4]) if head[0] & 31 in _FLV_TAGS and head[8:11] == bytes(3) else 0
    element, header, size = element_of(head)
    return header if element in (SEGMENT, _CLUSTER) else header + size if element in _ELEMENTS else 0


def breaks(file: BinaryIO, name: str, packets: Sequence[int]) -> list[int]:
    """Where the chain of a Matroska or FLV file breaks, up to the last of these rising positions of its packets."""
    resume, at, found = file.tell(), 0, []
    while at < packets[-1]:
        if step := _step(name, read_at(file, at, 12).ljust(12, b"\0")):
            at += step
            continue
        found.append(at)
        at = packets[bisect_right(packets, at)]  # The demuxer found its way back by here.
        if name != "flv":  # Matroska's positions lie inside blocks, so the chain is taken up at a cluster.
            at = _next_cluster(file, at)
    file.seek(resume)
    return found


def _next_cluster(file: BinaryIO, at: int) -> int:
    file.seek(at)
    while len(piece := file.read(1 << 16)) > 3:
        if (place := piece.find(_CLUSTER.to_bytes(4))) >= 0:
            return at + place
        at = file.seek(at + len(piece) - 3)
    return at + len(piece)


def ends_inside_a_page(tail: bytes) -> bool:
    """Whether an Ogg file's last bytes stop short of what their page declares."""
    if (start := tail.rfind(b"OggS\0")) < 0:
        return False
    sizes = start + 27
    return sizes > len(tail) or sizes + tail[sizes - 1] + sum(tail[sizes : sizes + tail[sizes - 1]]) > len(tail)


def ends_inside_a_pack(tail: bytes) -> bool:
    """Whether an MPEG program stream's last bytes stop short of what their packet declares."""
    if (at := tail.rfind(_START_CODE + b"\xe0")) < 0:  # A packet of video. No picture's data holds these bytes.
        return False
    padded = tail + bytes(14)
    while tail.startswith(_START_CODE, at) and padded[at + 3] >= _PACK:
        if padded[at + 3] == _PACK:  # MPEG-2's header, or MPEG-1's.
            at += 14 + (padded[at + 13] & 7) if padded[at + 4] >> 6 == 1 else 12
        else:
            at += 6 + struct.unpack_from(">H", padded, at + 4)[0]
    return at > len(tail)
