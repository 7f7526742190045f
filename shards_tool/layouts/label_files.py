"""Looking for files that could hold labels or splits, in and beside a folder."""

import bz2
import contextlib
import gzip
import itertools
import json
import lzma
import mimetypes
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from streamvid.labels import (
    JSON_LINES,
    Finder,
    SplitNames,
    folder_of,
    is_video,
    names_a_measure,
    possible_paths,
    subfolders,
    words,
)
from streamvid.video import series

TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".feather", ".pkl", ".mat", ".npy", ".npz", ".h5")
PACKED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
LABEL_NAME = re.compile(r"label|annot|split|truth", re.IGNORECASE)
_UNREADABLE = (*TABLES, ".json", ".yaml", ".yml", ".xml")
_USUAL = (*_UNREADABLE, *JSON_LINES, ".csv", ".tsv", ".txt", ".list", ".lst")
_HEAD_BYTES, BESIDE_BYTES, _GLANCE_BYTES = 1 << 22, 1 << 17, 1 << 14
_DEPTH = 3
_MAX_BESIDE = 200  # Of the folders beside the packed one, of the folders in each, and of the files in them all.


class Contents(NamedTuple):
    videos: int  # Roughly how many it names.
    is_list: bool  # Whether most of its lines name one.
    words: set[str]  # Its cells that are a word or two, without the `is` of `is_test`.


def is_unreadable(path: Path) -> bool:
    return path.suffix.lower() in (*_UNREADABLE, *PACKED, ".zip")


def says_so(path: Path, names: SplitNames) -> bool:
    """Whether a file's name says that it holds labels or a split."""
    return bool(LABEL_NAME.search(path.stem) or names.mentioned(path.stem)) and not names_a_measure(path.stem)


def _head(path: Path, size: int) -> bytes:
    """The start of a file or, since spreadsheets are zip archives, of its largest members."""
    with contextlib.suppress(Exception):  # Broken archives raise errors of any kind.
        if unpack := PACKED.get(path.suffix.lower()):
            with unpack(path) as file:
                return bytes(file.read(size))
        with zipfile.ZipFile(path) as archive:
            largest = sorted(archive.infolist(), key=lambda member: -member.file_size)[:8]
            return b"".join(archive.open(member).read(size // 8) for member in largest)
    with path.open("rb") as file:
        return file.read(size)


def contents(path: Path, find: Finder, *, strict: bool = False, size: int = _HEAD_BYTES) -> Contents:
    """What a file says about the videos, whatever its format.

    Without `strict`, a path's last part is enough. With it the whole path must fit, and a small number is no name.
    """
    content = _head(path, size).replace(b"\0", b"").decode("utf-8-sig", "replace").lstrip("\ufffd")
    if path.suffix.lower() in JSON_LINES:
        content = re.sub(r"(?:\\u[0-9a-fA-F]{4}|\\/)+", lambda escapes: json.loads(f'"{escapes[0]}"'), content)
    cells = Counter(map(str.strip, re.split(r"""[\r\n,;\t|"'<>]+""", content)))
    paths = [names for cell in cells if (names := list(filter(find.knows, possible_paths(cell))))]
    if strict:
        digits = 4 if SplitNames().exactly(path.stem) is None else 0  # In `test.txt`, even `7` names a video.
        paths = [n for n in paths if any(not (x.isdecimal() and len(x) < digits) and find(x, path.parent) for x in n)]
    named, lines = len(paths), sum(bool(line.strip()) for line in content.splitlines())
    if not named and lines > 1 and re.search("[,;\t]", content.partition("\n")[0]):
        # An id in several rows is that of a recording or a person, and not of one clip.
        ids = {find.by_id(cell) for cell, rows in cells.items() if rows == 1 and not cell.isdecimal()} - {None}
        named = len(ids) if 2 * len(ids) > min(len(find.videos), lines) else 0
    short = (" ".join(w for w in words(cell) if w != "is") for cell in cells if len(cell) < 20 and "." not in cell)
    return Contents(named, 2 * named >= lines > 0, set(short) if strict else set())


def _files(folder: Path) -> list[Path]:
    """Those that could be text or tables."""
    if not os.access(folder, os.R_OK):
        return []
    found = []
    for name in sorted(os.listdir(folder)):  # noqa: PTH208  (Few become paths.)
        if not is_video(name) and not name.startswith((".", "~$")):
            kind = mimetypes.types_map.get(os.path.splitext(name)[1].lower(), "")  # noqa: PTH122
            if not kind.startswith(("image/", "audio/")) and not re.search(r"\.tar\b", name):
                found.append(folder / name)
    return [path for path in found if path.is_file()]


def _could_hold_labels(path: Path, find: Finder, names: SplitNames) -> bool:
    """A file with an unusual ending, or none, could if its lines name videos."""
    if path.suffix.lower() in _USUAL:
        return True
    if not says_so(path, names) and (find.knows(path.stem) or find.knows(Path(path.stem).stem)):
        return False  # It describes one video, as subtitles do.
    strict = not says_so(path, names)
    if not os.access(path, os.R_OK) or (found := contents(path, find, strict=strict, size=_GLANCE_BYTES)).videos == 0:
        return False
    return found.is_list and (found.videos > 1 or not strict)


def inside(find: Finder, names: SplitNames) -> list[Path]:
    """The files that could hold labels: those near the top and, in class folders, those whose names say so."""
    with_videos = subfolders(set(map(folder_of, find.videos)))

    def search(below: tuple[str, ...]) -> Iterator[Path]:
        folder, held = find.folder.joinpath(*below), with_videos.get(below, set())
        yield from _files(folder)
        if len(below) < _DEPTH:
            for name in sorted(entry.name for entry in os.scandir(folder) if entry.is_dir()):
                is_class = name in held and len(held) > 1 and names.within(name) is None
                if is_class:
                    yield from (
                        path for path in _files(folder / name) if says_so(path, names) or path.stem == "metadata"
                    )
                elif not name.startswith((".", "__MACOSX")) and not find.has("/".join((*below, name))):
                    yield from search((*below, name))

    return [path for path in search(()) if _could_hold_labels(path, find, names)]


def _without_videos(folder: Path) -> list[Path]:
    """The files near the top of a folder. None if it holds videos or frames, which make it another dataset."""
    near = []
    for root, below, files in itertools.islice(os.walk(folder), _MAX_BESIDE):
        if any(map(is_video, files)) or any(len(pictures) > 1 for pictures in series(files).values()):
            return []
        below[:] = sorted(name for name in below if name[0] != ".")
        if len(Path(root).relative_to(folder).parts) < 2:
            near.append(Path(root))
    return [path for one in near for path in _files(one)]


def beside(find: Finder, names: SplitNames) -> list[Path]:
    """The files beside the folder, and in folders beside it, that could hold labels. The likeliest come first."""
    own, found = find.folder.resolve(), []
    with contextlib.suppress(OSError):
        found += _files(own.parent) if own.parent != own else []
        others = [path for path in sorted(own.parent.iterdir()) if path != own and path.name[0] != "."]
        for folder in sorted(filter(Path.is_dir, others), key=lambda path: not says_so(path, names))[:_MAX_BESIDE]:
            found += _without_videos(folder)
    likely = sorted(found, key=lambda path: (not says_so(path, names), path.suffix.lower() not in _USUAL))
    return [
        path
        for path in likely[:_MAX_BESIDE]
        if os.access(path, os.R_OK)
        and _could_hold_labels(path, find, names)
        and (says_so(path, names) or contents(path, find, strict=True, size=_GLANCE_BYTES).videos)
    ]
