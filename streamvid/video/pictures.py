"""Folders of numbered pictures, such as `img_00001.jpg`, as videos."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatch
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image

from streamvid.errors import VideoError
from streamvid.video.container import MAX_PIXELS, check_frame_count

_NAME = re.compile(r"(?P<prefix>.*?)(?P<number>\d{1,18})(?P<suffix>\D*\.(jpe?g|png|bmp|tiff?|webp|p[gp]m))", re.I)
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_UNREADABLE = bytes(16)  # Decoders refuse it, so the frame keeps its place in time and is counted as lost.


class Picture(NamedTuple):
    number: int
    name: str


def series(names: Iterable[str], pattern: str = "*") -> dict[str, list[Picture]]:
    """The numbered pictures among file names, in order, under a pattern such as `img_*.jpg` for each series."""
    found = defaultdict(list)
    for name in names:
        if not name.startswith(".") and (parts := _NAME.fullmatch(name)) and fnmatch(name, pattern):
            found[f"{parts['prefix']}*{parts['suffix']}"].append(Picture(int(parts["number"]), name))
    return {key: sorted(pictures) for key, pictures in sorted(found.items())}


def _places(numbers: list[int]) -> tuple[list[int], str]:
    """When each picture is shown, in frames, and a note if that is not plain. Numbers may go up in any step."""
    steps = [after - before for before, after in pairwise(numbers)] or [1]
    if not (least := min(steps)):
        raise VideoError(f"two of its pictures have the number {numbers[steps.index(0)]}")
    places = [(number - numbers[0]) // least for number in numbers]
    if any(step % least for step in steps) or 2 * steps.count(least) < len(steps):
        return list(range(len(numbers))), "its pictures are numbered unevenly, and are taken to follow one another"
    missing = places[-1] + 1 - len(places)
    return places, f"{missing:,} of its pictures are missing, which leaves gaps in time" if missing else ""


def _opened(path: Path, content: bytes) -> Image.Image | None:
    try:
        picture = Image.open(io.BytesIO(content))
    except OSError:
        return None
    except Image.DecompressionBombError:
        raise VideoError(f"{path.name} is too large") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise VideoError(f"{path.name} is over the limit of 8192x8192 pixels")
    return picture


def _stored(path: Path, *, as_jpeg: bool) -> tuple[bytes, str]:
    """The packet for a picture, and what is wrong with the picture, if anything."""
    content = path.read_bytes()
    if content.startswith(_JPEG if as_jpeg else _PNG):
        is_cut = as_jpeg and content.rfind(_JPEG_END) <= content.rfind(_JPEG_SCAN)
        return content, "cut short" if is_cut else ""
    out = io.BytesIO()
    try:
        if (picture := _opened(path, content)) is None:
            return _UNREADABLE, "unreadable"
        if as_jpeg:
            picture.convert("RGB").save(out, "JPEG", quality=100, subsampling=0)
        else:
            (picture if picture.mode.startswith("I") else picture.convert("RGB")).save(out, "PNG", compress_level=1)
    except OSError:
        return _UNREADABLE, "unreadable"
    return out.getvalue(), "made JPEG like the first" if as_jpeg else ""


def write_movie(folder: Path, pattern: str, fps: Fraction, out: Path) -> str:
    """Put a folder's one series of pictures into a MOV file, and return any note on their numbers and faults.

    JPEG and PNG files go in as they are. Others become PNG, and so do all if the first is not a JPEG.
    """
    found = series(os.listdir(folder), pattern)  # noqa: PTH208
    if len(found) != 1:
        raise VideoError("its pictures have changed")
    (pictures,) = found.values()
    check_frame_count(len(pictures))
    places, note = _places([picture.number for picture in pictures])
    paths, faults = [folder / picture.name for picture in pictures], defaultdict(list)
    if (first := next(filter(None, (_opened(path, path.read_bytes()) for path in paths)), None)) is None:
        raise VideoError(f"{paths[0].name} is damaged or not a picture, and so are all the others")
    is_jpeg = first.format in ("JPEG", "MPO")
    with av.open(str(out), "w", format="mov") as container:
        stream = container.add_mux_stream("mjpeg" if is_jpeg else "png", fps, width=first.width, height=first.height)
        stream.time_base = 1 / fps
        for place, path in zip(places, paths, strict=True):
            content, fault = _stored(path, as_jpeg=is_jpeg)
            if fault:
                faults[fault].append(path.name)
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / fps, True
            packet.pts, packet.dts, packet.duration = place, place, 1
            container.mux(packet)
    notes = [f"{len(names):,} of its pictures are {fault}, such as {names[0]}" for fault, names in faults.items()]
    return "; ".join(filter(None, [note, *notes]))
