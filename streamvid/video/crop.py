"""The border that a container tells players to cut off. FFmpeg reads it, but PyAV does not pass it on."""

import contextlib
import struct
from itertools import islice
from typing import BinaryIO, NamedTuple

import av

from streamvid.video.boxes import Span, boxes, elements, find, mp4_track, read_at

_SAMPLE_ENTRY_BYTES = 78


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


def _clean_aperture(file: BinaryIO, track: int, width: int, height: int) -> Crop:
    start, stop = next(find(file, boxes, mp4_track(file, track), b"mdia", b"minf", b"stbl", b"stsd"))
    _, (start, stop) = next(boxes(file, start + 8, stop))
    start, _ = next(find(file, boxes, (start + _SAMPLE_ENTRY_BYTES, stop), b"clap"))
    numbers = struct.unpack(">8i", read_at(file, start, 32))
    across, down, x, y = (above / below for above, below in zip(numbers[::2], numbers[1::2], strict=True))
    left, top = int((width - across) / 2 + x), int((height - down) / 2 + y)
    return Crop(left, top, width - left - round(across), height - top - round(down))


def _pixel_crop(file: BinaryIO, whole: Span, track: int) -> Crop:
    entries = find(file, elements, whole, b"\x18\x53\x80\x67", b"\x16\x54\xae\x6b", b"\xae")
    video = next(find(file, elements, next(islice(entries, track, None)), b"\xe0"))
    sides = (next(find(file, elements, video, name), (0, 0)) for name in (b"T\xcc", b"T\xbb", b"T\xdd", b"T\xaa"))
    return Crop(*(int.from_bytes(read_at(file, start, min(max(stop - start, 0), 8))) for start, stop in sides))


def container_crop(file: BinaryIO, stream: av.VideoStream, width: int, height: int) -> Crop:
    """MP4's clean aperture or Matroska's pixel crop, for frames of this size. One that does not fit them is none."""
    crop, resume, name = Crop(), file.tell(), stream.container.format.name
    whole = 0, file.seek(0, 2)
    with contextlib.suppress(StopIteration, ZeroDivisionError, struct.error):
        if name.startswith("mov"):
            crop = _clean_aperture(file, stream.index, width, height)
        elif name.startswith("matroska"):
            crop = _pixel_crop(file, whole, stream.index)
    file.seek(resume)
    fits = min(crop) >= 0 and crop.left + crop.right < width and crop.top + crop.bottom < height
    return crop if fits else Crop()
