"""Looking for label files in and beside a folder, and deciding which to use."""

import contextlib
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from shards_tool.choices import Choices
from shards_tool.layouts import columns, folders, list_splits, text
from shards_tool.layouts.finder import Finder
from shards_tool.layouts.listing import Listing
from shards_tool.layouts.lists import List
from streamvid import InputError
from streamvid.folder import folder_of, subfolders
from streamvid.naming import SplitNames, telling_words

_LISTS = (".csv", ".tsv", ".txt", ".list", ".lst")
_TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".feather", ".pkl", ".mat", ".npy", ".npz", ".h5")
_ENDINGS = (*_LISTS, *_TABLES, ".json", ".jsonl", ".yaml", ".yml", ".xml")
_LABEL_NAME = re.compile(r"label|annot|split|truth", re.IGNORECASE)
_HEAD_BYTES = 1 << 22
_DEPTH = 3
WITHOUT = "Pass --no-annotations to pack without it, or name the lists to use with --annotations."


class Found(NamedTuple):
    lists: list[List]
    beside: list[Path]  # Files beside the folder that are about its videos.


def _files(folder: Path) -> list[Path]:
    names = sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []  # noqa: PTH208  (Few become paths.)
    paths = [folder / name for name in names if name.lower().endswith(_ENDINGS) and not name.startswith((".", "~$"))]
    return [path for path in paths if path.is_file()]


def label_files(find: Finder, names: SplitNames) -> list[Path]:
    """The files that could hold labels: those near the top and, in class folders, those whose names say so."""
    with_videos = subfolders(set(map(folder_of, find.videos)))

    def search(below: tuple[str, ...]) -> Iterator[Path]:
        folder, inside = find.folder.joinpath(*below), with_videos.get(below, set())
        yield from _files(folder)
        if len(below) < _DEPTH:
            for name in sorted(entry.name for entry in os.scandir(folder) if entry.is_dir()):
                is_class = name in inside and len(inside) > 1 and names.within(name) is None
                if is_class:
                    yield from (path for path in _files(folder / name) if _says_so(path, names))
                elif not name.startswith((".", "__MACOSX")):
                    yield from search((*below, name))

    return list(search(()))


def _is_for_labels(name: str) -> bool:
    return _LABEL_NAME.search(name) is not None and not telling_words(name)


def _files_beside(folder: Path) -> list[Path]:
    parent, found = folder.resolve().parent, []
    with contextlib.suppress(OSError):
        near = [path for path in sorted(parent.iterdir()) if _is_for_labels(path.name) and path.is_dir()]
        found = [path for one in (parent, *near) if one != folder.resolve() for path in _files(one)]
    return found


def _head(path: Path) -> bytes:
    """The start of a file or, since spreadsheets are zip archives, of its largest members."""
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:  # Broken archives raise errors of any kind.
        largest = sorted(archive.infolist(), key=lambda member: -member.file_size)[:8]
        return b"".join(archive.open(member).read(_HEAD_BYTES // 8) for member in largest)
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _videos_named(path: Path, find: Finder) -> int:
    """Roughly how many videos a file names, whatever its format."""
    cells = set(re.split(r"""[\r\n,;\t|"'<>]+""", _head(path).replace(b"\0", b"").decode("utf-8-sig", "replace")))
    return sum(any(map(find.knows, text.possible_paths(cell.strip()))) for cell in cells)


def _says_so(path: Path, names: SplitNames) -> bool:
    """Whether a file's name says that it holds labels or a split."""
    return bool(_LABEL_NAME.search(path.stem) or names.mentioned(path.stem)) and not text.names_a_measure(path.stem)


def _refuse_unmatched(path: Path, names: SplitNames) -> None:
    """A `labels.txt` that names no video may list classes. A `test.txt` or a table of paths was meant for videos."""
    table = text.read_cells(path, lambda cells: any(text.column_name(c) in columns.NAMES["path"] for c in cells))
    if table or names.exactly(path.stem) is not None:
        raise InputError(f"{path} looks like a list of videos, but names none that is in the folder.")


def _opened(path: Path, find: Finder, choices: Choices, *, has_labels: bool) -> List | None:
    """The file as a list, or None if it is about something else."""
    suffix, says_so = path.suffix.lower(), _says_so(path, choices.names)
    if not says_so and (find.knows(path.stem) or find.knows(Path(path.stem).stem)):  # It describes one video.
        return None
    named = _videos_named(path, find)
    is_about_videos = 2 * named >= min(len(find.videos), 1000) or (says_so and named > 0)
    if suffix not in _LISTS:
        if is_about_videos or (says_so and suffix in _TABLES):
            raise InputError(
                f"{path} could hold labels or splits, but only UTF-8 CSV and text lists are read. Save it so."
            )
        return None
    if not named:
        if says_so:
            _refuse_unmatched(path, choices.names)
        return None
    try:
        table = columns.read_list(path, find, choices)
        is_about_videos = is_about_videos or 2 * named >= len(table.rows)
        return List(table, columns.choose(table, find, choices, has_labels=has_labels)) if is_about_videos else None
    except InputError:
        if is_about_videos or says_so:
            raise
        return None


def _videos_in(found: List, find: Finder) -> set[str]:
    table, roles = found
    return {video for cell in table.cells(roles["path"]) for video in find(cell, table.path.parent)}


def _agrees(found: List, classes: Mapping[str, object], find: Finder) -> bool:
    """Whether a list's labels sort the videos as `classes` does, under whatever names."""
    table, roles = found
    rows = zip(table.cells(roles["path"]), table.cells(roles["label"]), strict=True)
    pairs = {(classes.get(video), label) for cell, label in rows for video in find(cell, table.path.parent)}
    return len(pairs) == len({name for name, _ in pairs}) == len({label for _, label in pairs})


def differs(found: List, official: Listing, find: Finder, names: SplitNames) -> bool:
    """Whether a list has splits of its own, or other labels than a dataset's official ones."""
    classes = {entry.file: entry.sample.labels.get("class") for entry in official.entries}
    return _gives_splits(found, names) or ("label" in found.roles and not _agrees(found, classes, find))


def _is_meant(found: List, find: Finder, choices: Choices, classes: dict[str, str], *, has_labels: bool) -> bool:
    """Whether a list holds labels or splits, and not other facts about the videos, such as their lengths."""
    table, roles = found
    if list_splits.is_given(table.path, choices.names):
        return len(roles) > 1 or _gives_splits(found, choices.names)
    if _says_so(table.path, choices.names):
        return True
    if len(roles) == 1:  # Only paths, which mean something in a place such as `splits/test/files.txt`.
        return table.path.parent != find.folder and choices.names.exactly(table.path.parent.name) is not None
    if table.has_header or "split" in roles:
        return True
    kind = columns.kind_of(table.cells(roles["label"]))
    named = _videos_in(found, find)
    if kind == "other" or (kind == "counts" and has_labels) or len(named) < min(2, len(find.videos)):
        return False
    if kind == "classes" and 2 * len(named) >= len(find.videos) and (not has_labels or _agrees(found, classes, find)):
        return True
    raise InputError(f"{table.path} gives videos a value, which could be their label or something else.")


def _gives_splits(found: List, names: SplitNames) -> bool:
    path = found.table.path
    return "split" in found.roles or list_splits.splits_of_files([path], path.parent, names)[path] is not None


def _check_beside(path: Path, find: Finder, choices: Choices) -> bool:
    """Whether a file beside the folder is about its videos. It is not used unasked, nor are its splits ignored."""
    if not _says_so(path, choices.names):
        return False
    try:
        found = _opened(path, find, choices, has_labels=True) if path.suffix.lower() in _LISTS else None
    except (InputError, OSError):
        return _videos_named(path, find) > 0 if os.access(path, os.R_OK) else False
    if found and _gives_splits(found, choices.names):
        rows = found.table.cells(found.roles["path"])[:200]
        if 2 * sum(bool(find(row, path.parent)) for row in rows) > len(rows):
            raise InputError(f"{path} lies beside {find.folder}, and gives splits for its videos.")
    return found is not None


def _refuse_selections(bare: list[List], find: Finder, names: SplitNames) -> None:
    """A list of some of the paths is built like a split, whatever it is called."""
    for found in bare:
        path, is_selection = found.table.path, 1 < len(_videos_in(found, find)) < len(find.videos)
        if (
            is_selection
            and not list_splits.is_given(path, names)
            and not folders.has_splits(find.folder, find.videos, names)
        ):
            raise InputError(
                f"{path} names some of the videos, and could be a split. If so, pass --split-of '{path.name}=SPLIT'."
            )


def find_lists(files: list[Path], find: Finder, choices: Choices, *, beside: bool = True) -> Found:
    """Of a folder's `label_files`, those to use. What could hold labels but is unclear or unreadable is refused."""
    classes = folders.class_folders(find.videos, choices) if files else {}
    has_labels = bool(classes) or any(_LABEL_NAME.search(path.stem) for path in files)
    lists, bare, near = [], [], []
    try:
        for path in files:
            found = _opened(path, find, choices, has_labels=has_labels)
            if found and _is_meant(found, find, choices, classes, has_labels=has_labels):
                lists.append(found)
            elif found and len(found.roles) == 1:
                bare.append(found)
        if bare and (classes or lists) and not any(_gives_splits(found, choices.names) for found in lists):
            _refuse_selections(bare, find, choices.names)
        if beside and not lists:
            near = [path for path in _files_beside(find.folder) if _check_beside(path, find, choices)]
    except InputError as error:
        raise InputError(f"{error} {WITHOUT}") from None
    return Found(lists, near)
