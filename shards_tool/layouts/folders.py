"""Folders whose names say it all: `Class/video`, `train/Class/video`, `Class/train/video`, or no labels."""

import re
from pathlib import Path, PurePosixPath

from shards_tool.choices import Choices
from shards_tool.layouts.listing import UCF101_NAME, Entry, Listing, group_in_name
from streamvid import InputError
from streamvid.folder import FolderLabels, folder_of, label_by_folders, splits_by_folders, subfolders
from streamvid.naming import UNUSED, SplitNames, class_key, class_order, words
from streamvid.shards import Sample

_MOST_SPLITS = 3


def _split_of_root(folder: Path, names: SplitNames) -> str | None:
    """The split of a packed folder such as `data/test`, which lies beside a train folder."""
    folder = folder.resolve()
    if names.is_given(folder.name) and not (folder / folder.name).exists():
        return names.given(folder.name)
    return names.beside_train(folder)


def _splits_in_file_names(videos: list[str], names: SplitNames) -> list[str | None]:
    """As in `train_001.mp4` and `test_001.mp4`. A stray `test.mp4` says nothing, nor does a word that all share."""
    titles = []
    for video in videos:
        above, _, name = video.rpartition("/")
        of_class = set(words(above))
        titles.append(" ".join(word for word in words(name.rpartition(".")[0]) if word not in of_class))
    for read, share in (names.within, 0.5), (names.exactly, 0.05):
        found = list(map(read, titles))
        if len(found) - found.count(None) > max(share * len(found), 1) and len(set(found)) > 1:
            return found
    return [None] * len(videos)


def stated_splits(folder: Path, videos: list[str], names: SplitNames) -> list[str | None]:
    """The split that each video's path gives it, or None."""
    splits, root = splits_by_folders(videos, names), _split_of_root(folder, names)
    if root is not None and not any(split == "train" for split in splits):
        return [root if split is None else split for split in splits]
    return splits if any(split is not None for split in splits) else _splits_in_file_names(videos, names)


def has_splits(folder: Path, videos: list[str], names: SplitNames) -> bool:
    return any(split is not None for split in stated_splits(folder, videos, names))


def class_folders(videos: list[str], choices: Choices) -> dict[str, str]:
    """The class of each video that lies in a class folder. Empty if the folders are unclear."""
    try:
        found = label_by_folders(videos, choices.names, choices.spellings or "merge")
    except InputError:
        return {}
    return {video: name for video, name in zip(videos, found.class_names, strict=True) if name}


def _refuse_twins(videos: list[str], classes: list[str], names: SplitNames) -> None:
    """Two or three folders that hold the same subfolders are built like splits, in whatever language."""
    if not 1 < len(classes) <= _MOST_SPLITS or any(map(names.is_given, classes)):
        return
    inside = subfolders(set(map(folder_of, videos)))
    top = next(parent for parent, children in inside.items() if len(children) > 1)
    held = [set(map(class_key, inside.get((*top, name), ()))) for name in sorted(inside[top])]
    shared = set.intersection(*held)
    if len({re.sub(r"\d+", "", name) for name in shared}) > 1 and 2 * len(shared) > max(map(len, held)):
        raise InputError(
            f"The folders {' and '.join(classes)} hold the same subfolders, such as {min(shared)}, so they could be "
            f"splits or classes. Pass --split-of '{classes[0]}=SPLIT' for each, or '{classes[0]}=none' for classes."
        )


def _labels(videos: list[str], choices: Choices) -> tuple[FolderLabels, str]:
    found = label_by_folders(videos, choices.names, choices.spellings)
    named = [UCF101_NAME.match(PurePosixPath(video).stem) for video in videos]
    if found.classes or not all(named):
        return found, "the class folders"
    actions = [name["action"] for name in named if name]
    return found._replace(classes=class_order(set(actions)), class_names=actions), "the videos' names"


def read(folder: Path, videos: list[str], choices: Choices) -> Listing:
    (found, source), stated = _labels(videos, choices), stated_splits(folder, videos, choices.names)
    if not (is_split := any(split is not None for split in stated)):
        _refuse_twins(videos, found.classes, choices.names)
    numbers = {name: number for number, name in enumerate(found.classes)}
    splits = SplitNames.settle(["train" if split is None else split for split in stated])
    entries = []
    for video, name, split, mark, by_folder in zip(
        videos, found.class_names, splits, stated, found.splits, strict=True
    ):
        sample = Sample(video, {"class": numbers[name]} if name else {}, (UNUSED if by_folder == UNUSED else split,))
        entries.append(Entry(video, sample, group_in_name(video), split_is_stated=mark is not None))
    notes = [f"Labels from {source}." if found.classes else "No list or folder gives labels."]
    notes += ["Splits from the videos' paths."] if is_split else []
    layout = "split folders" if is_split else "class folders" if found.classes else "unlabelled videos"
    return Listing(layout, entries, {"class": found.classes} if found.classes else {}, notes)
