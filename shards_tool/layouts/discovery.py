"""Deciding which of the files in and beside a folder to use as lists."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from shards_tool.choices import Choices
from shards_tool.layouts import columns, fields, folders, label_files, list_splits
from shards_tool.layouts.kinds import names_content
from shards_tool.layouts.label_files import LABEL_NAME, TABLES, says_so
from shards_tool.layouts.listing import Listing
from shards_tool.layouts.lists import List
from streamvid import InputError
from streamvid.labels import COLUMN_NAMES, Finder, SplitNames, column_name, kind_of, read_cells

WITHOUT = "Pass --no-annotations to pack without it, or name the lists to use with --annotations."


def _refuse_unmatched(path: Path, names: SplitNames) -> None:
    """A `labels.txt` that names no video may list classes. A `test.txt` or a table of paths was meant for videos."""
    table = read_cells(path, lambda cells: any(column_name(c) in COLUMN_NAMES["path"] for c in cells))
    if table or names.exactly(path.stem) is not None:
        raise InputError(f"{path} looks like a list of videos, but names none that is in the folder.")


def _opened(path: Path, find: Finder, choices: Choices, *, has_labels: bool) -> List | None:
    """The file as a list, or None if it is about something else."""
    suffix, is_named_so = path.suffix.lower(), says_so(path, choices.names)
    if not is_named_so and (find.knows(path.stem) or find.knows(Path(path.stem).stem)):  # It describes one video.
        return None
    named = label_files.contents(path, find).videos
    is_about_videos = 2 * named >= min(len(find.videos), 1000) or (is_named_so and named > 0)
    if label_files.is_unreadable(path):
        if is_about_videos or (is_named_so and suffix in TABLES) or suffix in label_files.PACKED:
            raise InputError(
                f"{path} could hold labels or splits, but only UTF-8 CSV, JSON Lines and text are read. Save it so."
            )
        return None
    if not named:
        if is_named_so:
            _refuse_unmatched(path, choices.names)
        return None
    try:
        table = columns.read_list(path, find, choices)
        is_about_videos = is_about_videos or 2 * named >= len(table.rows)
        return List(table, columns.choose(table, find, choices, has_labels=has_labels)) if is_about_videos else None
    except InputError:
        if is_about_videos or is_named_so:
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
    if says_so(table.path, choices.names):
        return True
    if len(roles) == 1:  # Only paths, which mean something in a place such as `splits/test/files.txt`.
        return table.path.parent != find.folder and choices.names.exactly(table.path.parent.name) is not None
    if table.has_header or "split" in roles:
        return True
    kind = kind_of(table.cells(roles["label"]))
    named = _videos_in(found, find)
    if kind not in ("classes", "counts") or (kind == "counts" and has_labels) or len(named) < min(2, len(find.videos)):
        return False
    if kind == "classes" and 2 * len(named) >= len(find.videos) and (not has_labels or _agrees(found, classes, find)):
        return True
    raise InputError(f"{table.path} gives videos a value, which could be their label or something else.")


def _gives_splits(found: List, names: SplitNames) -> bool:
    path = found.table.path
    return "split" in found.roles or list_splits.splits_of_files([path], path.parent, names)[path] is not None


def check_beside(used: list[List], find: Finder, names: SplitNames) -> list[Path]:
    """The files beside the folder that are about its videos. None is used unasked, nor are its splits ignored."""
    about, doubtful = [], []
    for path in label_files.beside(find, names):
        found = label_files.contents(path, find, strict=True, size=label_files.BESIDE_BYTES)
        if found.videos and (says_so(path, names) or found.is_list or 2 * found.videos >= min(len(find.videos), 500)):
            about.append(path)
            is_named_split = (
                names.mentioned(path.stem) or names.exactly(path.parent.name) or "split" in path.stem.lower()
            )
            is_selection = found.is_list and 1 < found.videos < len(find.videos) and not LABEL_NAME.search(path.stem)
            if is_named_split or is_selection or any(map(names.exactly, found.words)):
                doubtful.append(path)
    if doubtful and not any(_gives_splits(one, names) for one in used):
        own = [str(one.table.path) for one in used]
        saved = " Lists must be saved as UTF-8 CSV or text." if any(map(label_files.is_unreadable, doubtful)) else ""
        raise InputError(
            f"{doubtful[0]} lies beside {find.folder}, and could give splits for its videos. "
            f"Pass --annotations {shlex.join([*own, *map(str, doubtful)])} to use such files, or "
            f"{'--annotations ' + shlex.join(own) if own else '--no-annotations'} to pack without them.{saved}"
        )
    return about


def _refuse_selections(bare: list[List], find: Finder, names: SplitNames) -> None:
    """A list of some of the paths is built like a split, unless it has fields and is named for them."""
    for found in bare:
        path, is_selection = found.table.path, 1 < len(_videos_in(found, find)) < len(find.videos)
        if (
            is_selection
            and not (gives_fields(found) and names_content(path))
            and not list_splits.is_given(path, names)
            and not folders.has_splits(find.folder, find.videos, names)
        ):
            raise InputError(
                f"{path} names some of the videos, and could be a split. "
                f"If so, pass --split-of '{path.name}=SPLIT', and if not '{path.name}=none'."
            )


def gives_fields(found: List) -> bool:
    """Without a header, only captions say what they are."""
    table, extra = found.table, fields.columns_of(*found)
    return any(table.has_header or kind_of(table.cells(column)) == "prose" for column in extra)


def find_lists(files: list[Path], find: Finder, choices: Choices) -> tuple[list[List], list[List]]:
    """Of a folder's `label_files`, the lists of labels, splits or times, and those that only give fields.

    What could hold labels but is unclear or unreadable is refused.
    """
    classes = folders.class_folders(find.videos, choices) if files else {}
    has_labels = bool(classes) or any(LABEL_NAME.search(path.stem) for path in files)
    lists, bare = [], []
    try:
        for path in files:
            found = _opened(path, find, choices, has_labels=has_labels)
            if found and _is_meant(found, find, choices, classes, has_labels=has_labels):
                lists.append(found)
            elif found and len(found.roles) == 1:
                bare.append(found)
        if bare and (classes or lists) and not any(_gives_splits(found, choices.names) for found in lists):
            _refuse_selections(bare, find, choices.names)
    except InputError as error:
        raise InputError(f"{error} {WITHOUT}") from None
    return lists, [found for found in bare if gives_fields(found)]
