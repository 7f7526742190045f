"""Folders whose names say it all: `Class/video`, `train/Class/video`, `Class/train/video`, or no labels."""

import os
from pathlib import Path, PurePosixPath

from shards_tool.choices import Choices
from shards_tool.layouts import split_like
from shards_tool.layouts.listing import UCF101_NAME, Entry, Listing, examples, group_in_name
from streamvid import InputError
from streamvid.labels import (
    UNUSED,
    FolderLabels,
    SplitNames,
    class_order,
    could_name_a_split,
    folder_of,
    label_by_folders,
    numbered_as_in_training,
    splits_by_folders,
    words,
)
from streamvid.shards import Sample

_MAX_NAMED = 10


def _split_of_root(folder: Path, videos: list[str], names: SplitNames) -> str | None:
    """The split of a packed folder such as `data/test` or `data/test/videos`, if `data/train` lies beside."""
    inner = {name for path in set(map(folder_of, videos)) for name in path}
    for start in dict.fromkeys((Path(os.path.abspath(folder)), folder.resolve())):  # noqa: PTH100  (A link's name too.)
        for above in start, *start.parents:
            if above.name and above.name not in inner and names.is_given(above.name):
                return names.given(above.name)
            if split := names.beside_train(above):
                return split
    return None


def _titles(videos: list[str]) -> list[str]:
    """The words of each file's name that its folders lack. Empty if no split could be among them."""
    titles = []
    for video in videos:
        above, _, name = video.rpartition("/")
        own = words(name.rpartition(".")[0] or name) if could_name_a_split(name) else []
        of_class = set(words(above)) if own else ()
        titles.append("_".join(word for word in own if word not in of_class))
    return titles


def _splits_in_file_names(videos: list[str], names: SplitNames) -> list[str | None]:
    """As in `train_001.mp4` and `test_001.mp4`. A stray `test.mp4` says nothing, nor does a word that all share."""
    titles = _titles(videos)
    distinct = set(titles)

    def unclear(title: str, name: str) -> InputError:
        return InputError(
            f"Names such as {videos[titles.index(title)]} could say that videos are held out. "
            f"Pass --split-of '{name}=SPLIT' if so, or '{name}=none' if not."
        )

    if (doubtful := names.doubtful(distinct)) and sum(names.exactly(title) == "train" for title in titles) > 1:
        raise unclear(min(doubtful), min(doubtful))
    for read, share in (names.within, 0.5), (names.exactly, 0.05):
        split_of = {title: read(title) for title in distinct}
        held_out = sorted(t for t in distinct if split_of[t] is not None and names.held_out(t, distinct) is not None)
        found = [split_of[title] for title in titles]
        if held_out and (all(map(names.is_settled, held_out)) or ("train" in found and None not in found)):
            return found
        if held_out and len(found) - found.count(None) > max(share * len(found), 1) and len(set(found)) > 1:
            title = next(title for title in held_out if not names.is_settled(title))
            raise unclear(title, names.split_words(title)[0])
    return [None] * len(videos)


def stated_splits(folder: Path, videos: list[str], names: SplitNames) -> list[str | None]:
    """The split that each video's path gives it, or None."""
    splits, root = splits_by_folders(videos, names), _split_of_root(folder, videos, names)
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


def _passed_over(folder: Path, videos: list[str], names: SplitNames) -> list[str]:
    """Notes on names that sound held out, but were too few or too alone to be taken so."""
    strays = [
        v for v, title in zip(videos, _titles(videos), strict=True) if names.exactly(title) not in (None, "train")
    ]
    strays += [f"the folder {name}" for name in folder.resolve().parts[-2:] if names.exactly(name) == "test"]
    return [f"Not taken for a split, unless --split-of says so: {examples(strays)}."] if strays else []


def _labels(folder: Path, videos: list[str], choices: Choices) -> tuple[FolderLabels, str]:
    found = label_by_folders(videos, choices.names, choices.spellings)
    named = [UCF101_NAME.match(PurePosixPath(video).stem) for video in videos]
    if found.classes or not all(named):
        return numbered_as_in_training(folder, found), "the class folders"
    actions = [name["action"] for name in named if name]
    return found._replace(classes=class_order(set(actions)), class_names=actions), "the videos' names"


def read(folder: Path, videos: list[str], choices: Choices) -> Listing:
    (found, source), stated = _labels(folder, videos, choices), stated_splits(folder, videos, choices.names)
    is_split, doubts = any(split is not None for split in stated), []
    if not is_split:
        split_like.check_classes(videos, choices.names)
        labels = {video: name for video, name in zip(videos, found.class_names, strict=True) if name}
        doubts = split_like.check_folders(labels, choices.names, found.classes)
        doubts += _passed_over(folder, videos, choices.names)
    numbers = {name: number for number, name in enumerate(found.classes)}
    splits = SplitNames.settle(["train" if split is None else split for split in stated])
    entries = []
    for video, name, split, mark, by_folder in zip(
        videos, found.class_names, splits, stated, found.splits, strict=True
    ):
        sample = Sample(video, {"class": numbers[name]} if name else {}, (UNUSED if by_folder == UNUSED else split,))
        entries.append(Entry(video, sample, group_in_name(video), split_is_stated=mark is not None))
    notes = [
        f"Labels from {source}: {examples(found.classes, _MAX_NAMED)}."
        if found.classes
        else "No list or folder gives labels."
    ]
    notes += ["Splits from the videos' paths."] if is_split else doubts
    layout = "split folders" if is_split else "class folders" if found.classes else "unlabelled videos"
    return Listing(layout, entries, {"class": found.classes} if found.classes else {}, notes)
