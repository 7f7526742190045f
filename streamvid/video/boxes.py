"""Finding the nested parts of MP4 and Matroska files."""

import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import BinaryIO

SEGMENT = 0x18538067  # Matroska's outer element. A live stream does not state its size.
_MAX_PARTS = 4096  # That are looked at in one place. Headers come before the media, or behind one box of it.

Span = tuple[int, int]
Parts = Iterator[tuple[bytes, Span]]


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def boxes(file: BinaryIO, start: int, stop: int) -> Parts:
    while start + 8 <= stop:
        size, name, large = struct.unpack(">I4sQ", read_at(file, start, 16).ljust(16, b"\0"))
        body, end = (start + 16, start + large) if size == 1 else (start + 8, start + size if size else stop)
        if end < body:
            return
        yield name, (body, end)
        start = end


def element_of(head: bytes) -> tuple[int, int, int]:
    """A Matroska element's ID, the length of its header, and that of its content, which is 0 if it is unknown."""
    head = head.ljust(18, b"\0")
    id_bytes = 9 - head[0].bit_length()  # An ID and a size each have as many more bytes as leading zeros.
    size_bytes = 9 - head[id_bytes].bit_length()
    unknown = (1 << 7 * size_bytes) - 1
    size = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
    return int.from_bytes(head[:id_bytes]), id_bytes + size_bytes, 0 if size == unknown else size


def elements(file: BinaryIO, start: int, stop: int) -> Parts:
    while start + 2 <= stop:
        name, header, size = element_of(read_at(file, start, 18))
        body = start + header
        start = stop if name == SEGMENT and not size else body + size
        yield name.to_bytes(9).lstrip(b"\0"), (body, min(start, stop))


def find(file: BinaryIO, parts: Callable[[BinaryIO, int, int], Parts], span: Span, *path: bytes) -> Iterator[Span]:
    """The content of every part at this path."""
    if not path:
        yield span
        return
    for name, inner in islice(parts(file, *span), _MAX_PARTS):
        if name == path[0]:
            yield from find(file, parts, inner, *path[1:])


def mp4_track(file: BinaryIO, number: int) -> Span:
    """The content of a track's box, which is empty if there is no such track."""
    return next(islice(find(file, boxes, (0, file.seek(0, 2)), b"moov", b"trak"), number, None), (0, 0))
