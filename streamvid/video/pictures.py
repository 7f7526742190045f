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
from PIL import Image, UnidentifiedImageError

from streamvid.errors import VideoError
from streamvid.video.container import MAX_PIXELS, check_frame_count

_NAME = re.compile(r"(?P<prefix>.*?)(?P<number>\d{1,18})(?P<suffix>\D*\.(jpe?g|png|bmp|tiff?|webp|p[gp]m))", re.I)
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"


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


def _opened(path: Path, content: bytes) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(content))
    except (UnidentifiedImageError, Image.DecompressionBombError):
        raise VideoError(f"{path.name} is damaged, too large or not a picture") from None
    if picture.width * picture.height > MAX_PIXELS:
        raise VideoError(f"{path.name} is over the limit of 8192x8192 pixels")
    return picture


def _as_png(path: Path, content: bytes) -> bytes:
    if content.startswith(_PNG):
        return content
    picture, out = _opened(path, content), io.BytesIO()
    try:
        (picture if picture.mode.startswith("I") else picture.convert("RGB")).save(out, "PNG", compress_level=1)
    except OSError:
        raise VideoError(f"{path.name} is damaged") from None
    return out.getvalue()


def write_movie(folder: Path, pattern: str, fps: Fraction, out: Path) -> str:
    """Put a folder's one series of pictures into a MOV file with no loss, and return any note on their numbers.

    JPEG and PNG files go in as they are. Others become PNG, and so do all if the first is not a JPEG.
    """
    found = series(os.listdir(folder), pattern)  # noqa: PTH208
    if len(found) != 1:
        raise VideoError("its pictures have changed")
    (pictures,) = found.values()
    check_frame_count(len(pictures))
    places, note = _places([picture.number for picture in pictures])
    first = _opened(path := folder / pictures[0].name, content := path.read_bytes())
    is_jpeg = content.startswith(_JPEG)
    with av.open(str(out), "w", format="mov") as container:
        stream = container.add_mux_stream("mjpeg" if is_jpeg else "png", fps, width=first.width, height=first.height)
        stream.time_base = 1 / fps
        for place, picture in zip(places, pictures, strict=True):
            content = (path := folder / picture.name).read_bytes()
            if is_jpeg and not content.startswith(_JPEG):
                raise VideoError(f"{picture.name} is damaged, or is not a JPEG like the pictures before it")
            packet = av.Packet(content if is_jpeg else _as_png(path, content))
            packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / fps, True
            packet.pts, packet.dts, packet.duration = place, place, 1
            container.mux(packet)
    return note
