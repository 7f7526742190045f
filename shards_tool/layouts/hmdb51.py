"""HMDB51: class folders, and a file `<class>_test_split<fold>.txt` for each class and fold."""

import re
from pathlib import Path, PurePosixPath

from shards_tool.layouts.listing import Entry, Listing, coverage_notes
from streamvid import InputError
from streamvid.labels import class_order, files_by_name, path_rows
from streamvid.shards import Sample

_LIST = re.compile(r"(?P<action>.+)_test_split(?P<fold>[1-9])\.txt")
_SPLITS = {"0": "", "1": "train", "2": "test"}


def holds_lists(files: dict[str, Path], videos: list[str]) -> bool:
    actions = {match["action"] for name in files if (match := _LIST.fullmatch(name))}
    return bool(actions) and any(PurePosixPath(video).parent.name.lower() in actions for video in videos)


def read(videos: list[str], lists: Path) -> Listing:
    splits_of: dict[tuple[str, str], dict[int, str]] = {}
    for name, path in files_by_name(lists).items():
        if not (kind := _LIST.fullmatch(name)):
            continue
        for place, clip, cells in path_rows(path):
            if len(cells) != 1 or cells[0] not in _SPLITS:
                raise InputError(f"{place}: expected 0 (unused), 1 (train) or 2 (test) after {clip}.")
            splits = splits_of.setdefault((kind["action"], PurePosixPath(clip).stem.lower()), {})
            if splits.setdefault(int(kind["fold"]), _SPLITS[cells[0]]) != _SPLITS[cells[0]]:
                raise InputError(f"{place}: {clip} is listed for two splits.")
    clips = list(map(PurePosixPath, videos))
    keys = [(clip.parent.name.lower(), clip.stem.lower()) for clip in clips]
    classes = class_order({action for action, _ in (*splits_of, *keys)} - {""})
    folds = range(1, max((max(splits) for splits in splits_of.values()), default=1) + 1)
    entries = []
    for video, (action, stem) in zip(videos, keys, strict=True):
        splits = splits_of.get((action, stem), {})
        sample = Sample(
            video, {"class": classes.index(action)} if action else {}, tuple(splits.get(fold, "") for fold in folds)
        )
        # Clips of one film share their name up to the class.
        entries.append(Entry(video, sample, f"{action}/{stem.rsplit(f'_{action}_', 1)[0]}"))
    notes = [f"Labels from the class folders, and splits from {lists}."]
    notes += coverage_notes(len(splits_of.keys() & keys), len(splits_of))
    files = [path for name, path in files_by_name(lists).items() if _LIST.fullmatch(name)]
    return Listing("hmdb51", entries, {"class": classes}, notes, files=files, is_official=True)
