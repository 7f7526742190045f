"""Finding the videos in a folder."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from streamvid.errors import InputError

MAX_CLASSES = 100_000
VIDEO_SUFFIXES = frozenset(
    {
        ".3gp",
        ".avi",
        ".flv",
        ".m2ts",
        ".m4v",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".ogv",
        ".ts",
        ".webm",
        ".wmv",
    }
)


SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)


def is_video(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def split_in_name(name: str) -> str | None:
    """The split that a name mentions, as `kinetics_val_list` and `trainlist` do."""
    words = re.findall(r"[a-z]+", name.lower().replace("list", " "))
    found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def _fail(error: OSError) -> None:
    raise error


def find_videos(folder: Path) -> list[str]:
    """The sorted paths of all videos below `folder`, with "/". Hidden files and folders are left out."""
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    found = []
    for root, folders, files in os.walk(folder, followlinks=True, onerror=_fail):
        below = Path(root).relative_to(folder)
        if any(Path(root).samefile(folder / above) for above in below.parents):  # A link that leads in a circle.
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        prefix = f"{below.as_posix()}/" if below.parts else ""
        found += [prefix + name for name in files if name[0] != "." and is_video(name)]
    if not found:
        raise InputError(f"{folder} holds no videos. These endings count: {' '.join(sorted(VIDEO_SUFFIXES))}.")
    return sorted(found)


def class_order(names: set[str]) -> list[str]:
    """Sorted ignoring case, which is also UCF101's official order."""
    return sorted(names, key=lambda name: (name.casefold(), name))


class FolderLabels(NamedTuple):
    classes: list[str]
    class_names: list[str]  # For each video; "" where it has none.
    splits: list[str]  # Likewise.
    has_splits: bool  # Whether the folders name the splits. If not, videos are "train".


def label_by_folders(videos: list[str]) -> FolderLabels:
    """Read `Class/.../video` and `train/Class/.../video`."""
    paths = [video.split("/")[:-1] for video in videos]
    # A folder that wraps all the others, such as `videos/`, is not a class.
    while all(len(path) > 1 and path[0] == paths[0][0] and path[0].lower() not in SPLIT_NAMES for path in paths):
        paths = [path[1:] for path in paths]
    has_splits = any(path and SPLIT_NAMES.get(path[0].lower()) == "train" for path in paths) or all(
        path and path[0].lower() in SPLIT_NAMES for path in paths
    )
    if has_splits:
        splits = [SPLIT_NAMES.get(path[0].lower(), "") if path else "" for path in paths]
        if odd := {path[0] for path, split in zip(paths, splits, strict=True) if path and not split}:
            raise InputError(
                f"The folder {min(odd)} lies beside a train folder, so it could be a split or a class. "
                "Move it away, or pack from a list of paths and labels."
            )
        paths = [path[1:] for path in paths]
    names = [path[0] if path else "" for path in paths]
    classes = class_order(set(names) - {""})
    splits = splits if has_splits else ["train"] * len(videos)
    # Training needs a label; a test set may lack them.
    splits = [
        "" if classes and not name and split != "test" else split for name, split in zip(names, splits, strict=True)
    ]
    return FolderLabels(classes, names, splits, has_splits)
