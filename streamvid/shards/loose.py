"""Indexing plain video files. Their classes and splits come from the names of folders alone."""

import contextlib
import itertools
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamvid.errors import InputError
from streamvid.labels import UNUSED, FolderLabels, SplitNames, find_videos, folder_of, is_video, label_by_folders
from streamvid.labels.folder import numbered_as_in_training, split_of_folder
from streamvid.shards.index import NO_LABEL, Index, open_loose
from streamvid.storage.files import Storage, StoredFile

_MAX_DEPTH = 2  # Of `split/class/`. Files that lie further apart have only been put in one list.


def _labels(folder: Path, videos: list[str], classes: Sequence[str]) -> FolderLabels:
    """`classes` are the user's. They settle whether a folder such as `train` is one."""
    try:
        found = label_by_folders(videos)
    except InputError as error:
        if not classes:
            raise InputError(
                f"{error} To open it without packing, rename the folders or, if they are classes, "
                "name them all: sv.Dataset(FOLDER, classes=[...])."
            ) from None
        found = label_by_folders(videos, SplitNames().without(classes))
    found = numbered_as_in_training(folder, found)
    if found.has_splits or not (whole := split_of_folder(folder)):
        return found
    splits = [whole if own or whole == "test" else UNUSED for own in found.splits]
    return found._replace(splits=splits, has_splits=True)


def _index(folder: str, videos: list[str], storage: Storage, found: FolderLabels | None, first: int = 0) -> Index:
    """`found` has these videos' labels, from its entry `first` on."""
    sizes = [open_loose(Path(folder, video), storage).size for video in videos]
    names = [zlib.crc32(ascii(video).encode()) for video in videos]  # They stand in the dataset's fingerprint.
    found, own = found or FolderLabels([], [], [], False), slice(first, first + len(videos))
    numbers = {name: number for number, name in enumerate(found.classes)}
    columns: dict[str, Any] = {
        "classes": {"class": found.classes} if found.classes else {},
        "labels": {"class": [numbers.get(name, NO_LABEL) for name in found.class_names[own]]},
        "splits": [found.splits[own]] if found.has_splits else [],
    }
    columns |= {"dataset": "folder", "sources": videos, "video_size": sizes, "json_crc": names}
    index = Index.from_json(StoredFile(folder, 0, "", storage), None, columns)
    index.follows_training = found.follows_training
    return index


def index_files(paths: list[str], storage: Storage) -> Index:
    """With no labels."""
    return _index("", paths, storage, None)


def _neighbours(root: Path, videos: list[str]) -> list[str]:
    """A video from each other folder at the depths of these, so that any choice of files has the same class numbers."""
    folders, found = set(map(folder_of, videos)), list[Path]()
    for depth in set(map(len, folders)) & set(range(1, _MAX_DEPTH + 1)):
        for other in root.glob("[!.]*/" * depth):
            if other.relative_to(root).parts not in folders:
                found += itertools.islice((path for path in other.glob("[!.]*") if is_video(path.name)), 1)
    return [path.relative_to(root).as_posix() for path in found]


def index_chosen_files(paths: list[str], storage: Storage, classes: Sequence[str], *, by_glob: bool) -> Index:
    """They have the labels that the folder around them all gives them, if that is clear."""
    found = None
    with contextlib.suppress(InputError, OSError, ValueError):  # The last is for paths on different drives.
        places = [os.path.split(os.path.abspath(path)) for path in paths]  # noqa: PTH100  (Links keep their names.)
        root = Path(os.path.commonpath({folder for folder, _ in places}))
        below = {folder: Path(folder).relative_to(root).parts for folder in {folder for folder, _ in places}}
        videos, depths = ["/".join((*below[folder], name)) for folder, name in places], set(map(len, below.values()))
        if by_glob or (len(depths) == 1 and max(depths) <= _MAX_DEPTH):
            found = _labels(root, videos + _neighbours(root, videos), classes)
    return _index("", paths, storage, found)


def index_folders(folders: list[str], storage: Storage, classes: Sequence[str]) -> list[Index]:
    """Folders side by side are read as the folder around them would be, if they are its splits or its classes."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100
    videos = [find_videos(Path(folder)) for folder in folders]
    if len(paths) > 1 and len({path.parent for path in paths}) == 1:
        joined = [f"{path.name}/{video}" for path, own in zip(paths, videos, strict=True) for video in own]
        with contextlib.suppress(InputError):
            found = _labels(paths[0].parent, joined, classes)
            if SplitNames().among([path.name for path in paths]) or all(video.count("/") == 1 for video in joined):
                firsts = itertools.accumulate(map(len, videos), initial=0)
                return [_index(f, own, storage, found, at) for f, own, at in zip(folders, videos, firsts, strict=False)]
    return [_index(f, own, storage, _labels(Path(f), own, classes)) for f, own in zip(folders, videos, strict=True)]
