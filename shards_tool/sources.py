"""What `pack` reads: video files and folders of frames. It finds them, and tells them apart."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from streamvid import InputError
from streamvid.labels import is_video, no_videos, walk
from streamvid.shards import content_of
from streamvid.storage import file_version
from streamvid.video import Picture, series

_MAX_ENDINGS = 12


@dataclass(frozen=True)
class Encoding:
    """How sources become stored videos."""

    short_side: int | None = None  # None keeps the original bytes.
    tone_map: bool = True
    fps: Fraction | None = None  # Of folders of frames. Without it, they are not packed.
    frames: str = "*"  # Which of their pictures.


class Sources(NamedTuple):
    videos: list[str]  # Sorted paths below the folder, with "/".
    others: Counter[str]  # The files that are in none of them, by ending.
    notes: list[str]

    def ignored_note(self, used: list[Path]) -> list[str]:
        """`used` are those of the other files that turned out to hold labels."""
        counts = (self.others - Counter(path.suffix.lower() for path in used)).most_common()
        shown = ", ".join(f"{count:,} {ending or 'with no ending'}" for ending, count in counts[:_MAX_ENDINGS])
        rest = sum(count for _, count in counts[_MAX_ENDINGS:])
        return (
            [f"Ignored, since they are not videos: {shown}{f' and {rest:,} more' if rest else ''}."] if counts else []
        )


def _one_series(folder: Path, prefix: str, found: dict[str, list[Picture]]) -> set[str]:
    if not prefix:
        raise InputError(
            f"{folder} itself holds numbered pictures. Pack the folder above, or move them into one below."
        )
    if len(found) > 1:
        longest = max(found, key=lambda name: ("flow" not in name.lower(), len(found[name])))
        raise InputError(
            f"{folder / prefix} holds {len(found):,} series of pictures, such as {' and '.join(list(found)[:2])}. "
            f"Choose one, as in --frames '{longest}', or give each video a folder."
        )
    return {picture.name for pictures in found.values() for picture in pictures}


def find_sources(folder: Path, encoding: Encoding) -> Sources:
    """A folder with numbered pictures and no video file is itself a video, given `encoding.fps`."""
    videos, others, of_frames = list[str](), Counter[str](), list[str]()
    listed = list(walk(folder))
    for prefix, names in listed:
        taken = set(filter(is_video, names))
        videos += [prefix + name for name in taken]
        if not taken and (found := series(names, encoding.frames)):
            if encoding.fps and (prefix or len(listed) == 1):
                taken = _one_series(folder, prefix, found)
                of_frames.append(prefix[:-1])
            elif not encoding.fps and max(map(len, found.values())) > 1:
                of_frames.append(prefix[:-1] or ".")
        others.update(os.path.splitext(name)[1].lower() for name in names if name not in taken)  # noqa: PTH122
    if encoding.fps:
        if not of_frames:
            matching = "" if encoding.frames == "*" else f" named {encoding.frames}"
            raise InputError(f"--fps is for folders of numbered pictures, and {folder} has none{matching}.")
        note = f"{len(of_frames):,} folder(s) of frames are packed as videos at {float(encoding.fps):g} fps."
        return Sources(sorted(videos + of_frames), others, [note])
    remedy = f"{len(of_frames):,} folder(s) hold numbered pictures, such as {min(of_frames, default='')}. "
    remedy += "To pack each as a video, pass their frame rate with --fps."
    if not videos:
        raise InputError(f"{folder} holds no video files. {remedy}") if of_frames else no_videos(folder)
    return Sources(sorted(videos), others, [remedy] if of_frames else [])


def _pictures(folder: Path) -> list[Path]:
    found = series(os.listdir(folder))  # noqa: PTH208
    return [folder / picture.name for pictures in found.values() for picture in pictures]


def _hashed(facts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(facts).encode()).digest()[:8]) >> 1


def version_of(path: Path) -> tuple[int, ...]:
    """A source's size, and then numbers that change when it is written or replaced."""
    if not path.is_dir():
        return file_version(path.stat())
    versions = {picture.name: file_version(picture.stat()) for picture in _pictures(path)}
    return sum(version[0] for version in versions.values()), _hashed(versions)


def content_at(path: Path) -> int:
    """A source's content id, or 0 if it is empty. That of a folder comes from its first, middle and last pictures."""
    if path.is_dir():
        pictures = _pictures(path)
        some = [pictures[(len(pictures) - 1) * n // 2] for n in range(3)] if pictures else []
        return _hashed((len(pictures), *map(content_at, some)))
    with path.open("rb") as video:
        return content_of(video) if video.seek(0, 2) else 0
