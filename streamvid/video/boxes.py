"""Finding the nested parts of MP4 and Matroska files."""

import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import BinaryIO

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


def elements(file: BinaryIO, start: int, stop: int) -> Parts:
    """EBML writes a name and a size each with as many more bytes as its first has leading zeros."""
    while start + 2 <= stop:
        head = read_at(file, start, 18).ljust(18, b"\0")
        name_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[name_bytes].bit_length()
        body = start + name_bytes + size_bytes
        start = body + int.from_bytes(head[name_bytes : name_bytes + size_bytes]) % (1 << 7 * size_bytes)
        yield head[:name_bytes], (body, min(start, stop))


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
