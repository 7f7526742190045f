"""Dataset layouts: from a folder and its label files to a Listing."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shards_tool.choices import Choices
from shards_tool.layouts import (
    charades,
    discovery,
    epic,
    folders,
    hmdb51,
    kinetics,
    label_files,
    lists,
    official,
    something,
    ucf101,
    unseen_classes,
)
from shards_tool.layouts.earlier import Earlier
from shards_tool.layouts.listing import Entry, Listing, examples
from shards_tool.layouts.splitting import with_splits
from shards_tool.sources import Encoding, find_sources
from streamvid import InputError
from streamvid.labels import Finder, files_by_name, folder_with_lists

__all__ = ["Earlier", "Entry", "Listing", "list_folder", "read_folder"]

_MAX_NAMED = 20
_BY_ID = (kinetics.LAYOUT, something.LAYOUT, charades.LAYOUT)
_NUMBERED_FOLD = re.compile(r"(split|fold|list)_?\d", re.IGNORECASE)  # An official fold in another program's form.


def _is_ucf101(find: Finder, choices: Choices) -> bool:
    """Named like UCF101, and not sorted into splits of someone's own."""
    return ucf101.recognises(find.videos) and not folders.has_splits(find.folder, find.videos, choices.names)


def _by_official_lists(lists: Path, find: Finder, choices: Choices) -> Listing:
    files = files_by_name(lists)
    if ucf101.holds_lists(files):
        return ucf101.read(find.folder, find.videos, lists)
    if hmdb51.holds_lists(files, find.videos):
        return hmdb51.read(find.videos, lists)
    if listing := official.find_in(lists, _BY_ID, find, choices.names):
        return listing
    raise InputError(
        f"{lists} is not a folder with lists such as trainlist01.txt or wave_test_split1.txt, "
        "or with files of Kinetics, Something-Something or Charades that name these videos."
    )


def _find_official_lists(find: Finder, choices: Choices) -> Path | None:
    if _is_ucf101(find, choices):
        return folder_with_lists(find.folder, ucf101.holds_lists)
    found = folder_with_lists(find.folder, lambda files: hmdb51.holds_lists(files, find.videos))
    return None if found and folders.has_splits(find.folder, find.videos, choices.names) else found


def _beside_official(files: list[Path], listing: Listing, find: Finder, choices: Choices) -> Listing:
    """Add the fields that other lists give, and refuse those that give other labels or splits."""
    asides, used = [], {path.resolve() for path in listing.files}
    for path in files:
        if path.resolve() in used or _NUMBERED_FOLD.search(path.stem):
            continue
        try:
            rivals, more = discovery.find_lists([path], find, choices)
        except InputError:  # Beside official lists, such a file is only reported.
            continue
        if any(discovery.differs(one, listing, find, choices.names) for one in rivals):
            raise InputError(
                f"{path} gives labels or splits, and so do the official lists. "
                f"Choose with --annotations, or with --splits {listing.files[0].parent}."
            )
        asides += [*filter(discovery.gives_fields, rivals), *more]
    return lists.describe(listing, asides, find, choices)


def _by_named_files(paths: list[Path], find: Finder, choices: Choices, skip_missing: bool) -> Listing:
    for layout in _BY_ID:
        if not choices.columns and all(map(layout.recognises, paths)):  # With --column, they are lists like any other.
            if listing := official.read(layout, paths, find, choices.names):
                return listing
            raise InputError(f"{paths[0]} is a file of {layout.name}, but names none of the videos in {find.folder}.")
    if any(map(epic.recognises, paths)):
        return epic.read(find.folder, find.videos, paths, choices, skip_missing=skip_missing)
    return lists.read(lists.open_lists(paths, find, choices), find, choices, skip_missing=skip_missing)


def _by_found_files(
    files: list[Path], find: Finder, choices: Choices, skip_missing: bool
) -> tuple[Listing, list[Path]]:
    """The listing, and the files that were looked at."""
    if official_lists := _find_official_lists(find, choices):
        return _beside_official(files, _by_official_lists(official_lists, find, choices), find, choices), files
    if not choices.columns and (by_id := official.find_in(None, _BY_ID, find, choices.names)):
        return _beside_official(files, by_id, find, choices), files
    if paths := epic.find_annotations(find.folder, find.videos, files):
        return _by_named_files(paths, find, choices, skip_missing), files
    found, asides = discovery.find_lists(files, find, choices)
    files = files + discovery.check_beside(found, find, choices.names)
    listing = _by_names(find, choices) if not found or _is_ucf101(find, choices) else None
    try:
        if listing and not any(discovery.differs(one, listing, find, choices.names) for one in found):
            return lists.describe(listing, [*found, *asides], find, choices), files
        return lists.read(found, find, choices, skip_missing=skip_missing, asides=asides), files
    except InputError as error:
        raise InputError(f"{error} {discovery.WITHOUT}") from None


def _by_names(find: Finder, choices: Choices) -> Listing:
    if _is_ucf101(find, choices):
        return ucf101.read(find.folder, find.videos, None)
    return folders.read(find.folder, find.videos, choices)


def list_folder(
    folder: Path,
    *,
    splits: Path | None = None,
    annotations: Sequence[Path] | None = None,
    skip_missing: bool = False,
    choices: Choices | None = None,
    encoding: Encoding = Encoding(),
) -> Listing:
    """Recognise the layout of `folder`. The splits that it lacks are not yet made.

    `splits` is a folder of official lists. `annotations` are the label files to use; with None they are looked for.
    """
    sources = find_sources(folder, encoding)
    find, choices = Finder(folder, sources.videos), choices or Choices()
    files = label_files.inside(find, choices.names)
    if annotations:
        listing = _by_named_files(list(dict.fromkeys(annotations)), find, choices, skip_missing)
    elif splits:
        listing = _by_official_lists(splits, find, choices)
    elif annotations is not None:
        listing = _by_names(find, choices)
    else:
        listing, files = _by_found_files(files, find, choices, skip_missing)
    if unmatched := choices.names.unmatched():
        raise InputError(f"--split-of names {unmatched[0]!r}, which is no folder, list or value that was read.")
    used = {path.resolve() for path in listing.files}
    if unused := [str(path) for path in files if path.resolve() not in used]:
        listing = dataclasses.replace(listing, notes=[*listing.notes, f"Not used: {examples(unused, _MAX_NAMED)}."])
    unseen = unseen_classes.check(listing, choices)
    ignored = sources.ignored_note([path for path in used if path.is_relative_to(folder.resolve())])
    return dataclasses.replace(listing, notes=[*sources.notes, *listing.notes, *unseen, *ignored])


def read_folder(folder: Path, *, earlier: Earlier | None = None, **options: Any) -> Listing:
    """`list_folder`, with the splits that it lacks. Videos that were in an `earlier` set keep theirs."""
    return with_splits(list_folder(folder, **options), folder, earlier)
