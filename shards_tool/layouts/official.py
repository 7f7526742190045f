"""Datasets whose official files name videos by id: finding those files, and joining their records to a folder."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shards_tool.layouts import folders
from shards_tool.layouts.listing import Entry, Listing, coverage_notes, examples
from streamvid import InputError
from streamvid.labels import UNUSED, Finder, SplitNames, class_key, files_by_name, folder_of, folders_near
from streamvid.shards import Sample

_FOLDER = "list|split|annot|label|kinetics|something|charades"


class Record(NamedTuple):
    """What an official file says about one video."""

    names: tuple[str, ...]  # What its file may be called, without the ending. The first is its own.
    label: str  # Empty if it has none.
    split: str
    group: str
    fields: dict[str, Any]
    place: str


class Layout(NamedTuple):
    name: str
    stem: re.Pattern[str]  # How its videos are named.
    recognises: Callable[[Path], bool]
    # From its files: their records, the classes in order, and all files that were read.
    read: Callable[[list[Path], Finder, SplitNames], tuple[list[Record], list[str], list[Path]]]
    ending: str = ""  # What its videos must end with for files beside their folder to be used unasked.


def head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(1 << 12).decode("utf-8-sig", "replace")


def stem_of(video: str) -> str:
    return video.rpartition("/")[2].rsplit(".", 1)[0]


def split_in_name(path: Path, names: SplitNames) -> str:
    key = next(filter(names.is_given, (str(path), path.name)), path.stem)
    if (split := names.within(key)) is None:
        raise InputError(f"The name of {path} gives no split. Pass --split-of '{path.name}=SPLIT'.")
    return split


def _by_name(records: Iterable[Record]) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {}
    for record in records:
        for name in record.names:
            found.setdefault(name, []).append(record)
    return found


def _only(records: list[Record], video: str) -> Record:
    for other in records[1:]:
        if other[:3] != records[0][:3]:
            raise InputError(
                f"{records[0].place} and {other.place} disagree about {video}. "
                "Name the files to use with --annotations."
            )
    return records[0]


def read(layout: Layout, paths: list[Path], find: Finder, names: SplitNames) -> Listing | None:
    """None if the files name none of the videos. One that they lack has only what its folders give."""
    records, classes, files = layout.read(paths, find, names)
    by_name, numbers = _by_name(records), {class_key(name): number for number, name in enumerate(classes)}
    if not any(stem_of(video) in by_name for video in find.videos):
        return None
    by_path = folders.stated_splits(find.folder, find.videos, names.without(classes))
    entries, present, unlisted, held = [], set(), [], []
    for video, own in zip(find.videos, SplitNames.settle([split or UNUSED for split in by_path]), strict=True):
        if stem_of(video) in by_name:
            record = _only(by_name[stem_of(video)], video)
            present.add(record.names)
        else:
            record = Record((), "".join(folder_of(video)[-1:]), own, video, {}, "")
            unlisted.append(video)
        if record.split == "train" and own not in ("train", UNUSED):
            record = record._replace(split=own)
            held.append(video)
        labels = {"class": numbers[key]} if (key := class_key(record.label)) in numbers else {}
        split = record.split if labels or not classes or record.split == "test" else UNUSED
        entries.append(Entry(video, Sample(video, labels, (split,), record.fields), record.group))
    notes = [f"Labels and splits from {', '.join(map(str, files))}."]
    notes += coverage_notes(len(present), len({record.names for record in records}))
    if unlisted:
        notes.append(f"Not in these files, and so known only by their folders: {examples(unlisted)}.")
    if held:
        notes.append(f"Listed for train, but held out, as their paths say: {examples(held)}.")
    if kept := dict.fromkeys(name for entry in entries for name in entry.sample.metadata):
        notes.append(f"Fields: {', '.join(kept)}.")
    by_label, splits = {"class": classes} if classes else {}, frozenset(record.split for record in records)
    return Listing(layout.name, entries, by_label, notes, files=files, is_official=True, official_splits=splits)


def find_in(lists: Path | None, layouts: Sequence[Layout], find: Finder, names: SplitNames) -> Listing | None:
    """By the files in the folder `lists`, or else in the nearest folder to describe the videos."""
    for layout in layouts:
        if 2 * sum(bool(layout.stem.fullmatch(stem_of(video))) for video in find.videos) > len(find.videos):
            is_sure = all(video.lower().endswith(layout.ending) for video in find.videos)
            near = (p for p in folders_near(find.folder, _FOLDER) if is_sure or p.is_relative_to(find.folder))
            for place in [lists] if lists else near:
                paths = [path for path in files_by_name(place).values() if path.is_file() and layout.recognises(path)]
                if paths and (listing := read(layout, paths, find, names)):
                    return listing
    return None
