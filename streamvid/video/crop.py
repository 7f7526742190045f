"""The border that a container tells players to cut off. FFmpeg reads it, but PyAV does not pass it on."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

import av

_MAX_PARTS = 4096  # That are looked at in one place. Headers come before the media, or behind one box of it.
_SAMPLE_ENTRY_BYTES = 78

Span = tuple[int, int]
Parts = Iterator[tuple[bytes, Span]]


class Crop(NamedTuple):
    """Pixels off each side of the stored frame."""

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0

    def window(self, stored: tuple[int, int], actual: tuple[int, int]) -> tuple[int, int, int, int]:
        """(left, top, width, height) of what remains, in a frame whose size is `actual` and no longer `stored`."""
        x, y = actual[0] / stored[0], actual[1] / stored[1]
        left, top = min(round(self.left * x), actual[0] - 1), min(round(self.top * y), actual[1] - 1)
        width, height = actual[0] - left - round(self.right * x), actual[1] - top - round(self.bottom * y)
        return left, top, max(width, 1), max(height, 1)


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _boxes(file: BinaryIO, start: int, stop: int) -> Parts:
    while start + 8 <= stop:
        size, name, large = struct.unpack(">I4sQ", _read(file, start, 16).ljust(16, b"\0"))
        body, end = (start + 16, start + large) if size == 1 else (start + 8, start + size if size else stop)
        if end < body:
            return
        yield name, (body, end)
        start = end


def _elements(file: BinaryIO, start: int, stop: int) -> Parts:
    """EBML writes a name and a size each with as many more bytes as its first has leading zeros."""
    while start + 2 <= stop:
        head = _read(file, start, 18).ljust(18, b"\0")
        name_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[name_bytes].bit_length()
        body = start + name_bytes + size_bytes
        start = body + int.from_bytes(head[name_bytes : name_bytes + size_bytes]) % (1 << 7 * size_bytes)
        yield head[:name_bytes], (body, min(start, stop))


def _find(file: BinaryIO, parts: Callable[[BinaryIO, int, int], Parts], span: Span, *path: bytes) -> Iterator[Span]:
    """The content of every part at this path."""
    if not path:
        yield span
        return
    for name, inner in islice(parts(file, *span), _MAX_PARTS):
        if name == path[0]:
            yield from _find(file, parts, inner, *path[1:])


def _clean_aperture(file: BinaryIO, whole: Span, track: int, width: int, height: int) -> Crop:
    trak = next(islice(_find(file, _boxes, whole, b"moov", b"trak"), track, None))
    start, stop = next(_find(file, _boxes, trak, b"mdia", b"minf", b"stbl", b"stsd"))
    _, (start, stop) = next(_boxes(file, start + 8, stop))
    start, _ = next(_find(file, _boxes, (start + _SAMPLE_ENTRY_BYTES, stop), b"clap"))
    numbers = struct.unpack(">8i", _read(file, start, 32))
    across, down, x, y = (above / below for above, below in zip(numbers[::2], numbers[1::2], strict=True))
    left, top = int((width - across) / 2 + x), int((height - down) / 2 + y)
    return Crop(left, top, width - left - round(across), height - top - round(down))


def _pixel_crop(file: BinaryIO, whole: Span, track: int) -> Crop:
    entries = _find(file, _elements, whole, b"\x18\x53\x80\x67", b"\x16\x54\xae\x6b", b"\xae")
    video = next(_find(file, _elements, next(islice(entries, track, None)), b"\xe0"))
    sides = (next(_find(file, _elements, video, name), (0, 0)) for name in (b"T\xcc", b"T\xbb", b"T\xdd", b"T\xaa"))
    return Crop(*(int.from_bytes(_read(file, start, min(max(stop - start, 0), 8))) for start, stop in sides))


def container_crop(file: BinaryIO, stream: av.VideoStream, width: int, height: int) -> Crop:
    """MP4's clean aperture or Matroska's pixel crop, for frames of this size. One that does not fit them is none."""
    crop, resume, name = Crop(), file.tell(), stream.container.format.name
    whole = 0, file.seek(0, 2)
    with contextlib.suppress(StopIteration, ZeroDivisionError, struct.error):
        if name.startswith("mov"):
            crop = _clean_aperture(file, whole, stream.index, width, height)
        elif name.startswith("matroska"):
            crop = _pixel_crop(file, whole, stream.index)
    file.seek(resume)
    fits = min(crop) >= 0 and crop.left + crop.right < width and crop.top + crop.bottom < height
    return crop if fits else Crop()
