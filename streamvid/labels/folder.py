"""Finding the videos in a folder, and the classes and splits that its subfolders name."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from streamvid.errors import InputError
from streamvid.labels.naming import (
    UNUSED,
    SplitNames,
    class_key,
    class_numbers,
    class_order,
    class_spellings,
    splits_abroad,
    unnumbered,
)

MAX_CLASSES = 100_000
_USUAL_SUFFIXES = frozenset(".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split())  # noqa: SIM905
VIDEO_SUFFIXES = _USUAL_SUFFIXES | {
    *(".3g2", ".asf", ".divx", ".dv", ".f4v", ".ivf", ".m2t", ".mxf", ".nut", ".ogm", ".qt", ".rm", ".rmvb", ".vob"),
    *(".264", ".265", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg", ".obu", ".y4m", ".apng", ".gif"),
}


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def is_video(name: str) -> bool:
    return _suffix(name) in VIDEO_SUFFIXES


def is_video_field(field: str) -> bool:
    """Whether a WebDataset field, such as `mp4`, is a video. ShardWriter names one of unknown kind `video`."""
    return is_video(f".{field}") or _suffix(f".{field}") == ".video"


def main_video(fields: Iterable[str]) -> str | None:
    """Which field of a WebDataset sample is its video. A GIF beside an MP4 is only its preview."""
    ranks = {field: (_suffix(f".{field}") not in _USUAL_SUFFIXES, not is_video(f".{field}")) for field in fields}
    return min(filter(is_video_field, ranks), key=ranks.__getitem__, default=None)


def _fail(error: OSError) -> None:
    raise error


def walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder's path below `folder`, ending in "/" or empty, and its files. Hidden ones are left out."""
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    for root, folders, files in os.walk(folder, followlinks=True, onerror=_fail):
        below = Path(root).relative_to(folder)
        if any(Path(root).samefile(folder / above) for above in below.parents):  # A link that leads in a circle.
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield f"{below.as_posix()}/" if below.parts else "", [name for name in files if name[0] != "."]


def no_videos(folder: Path) -> InputError:
    return InputError(
        f"{folder} holds no videos. These endings count: {' '.join(sorted(VIDEO_SUFFIXES))}. "
        "Folders of numbered pictures can be packed with --fps."
    )


def find_videos(folder: Path) -> list[str]:
    """The sorted paths of all videos below `folder`, with "/"."""
    if not (found := [prefix + name for prefix, names in walk(folder) for name in names if is_video(name)]):
        raise no_videos(folder)
    return sorted(found)


Folder = tuple[str, ...]


def folder_of(video: str) -> Folder:
    return tuple(video.split("/")[:-1])


def shared_start(folders: Sequence[Folder]) -> Folder:
    """The longest path that all these start with."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in levels)


def subfolders(folders: set[Folder]) -> dict[Folder, set[str]]:
    """The names inside each folder on the way to these. A folder comes before those inside it."""
    inside = defaultdict(set)
    for folder in sorted(folders):
        for depth, name in enumerate(folder):
            inside[folder[:depth]].add(name)
    return dict(inside)


def _marks_in(
    parent: Folder, children: set[str], names: SplitNames, recurring: set[str], *, in_split: bool
) -> dict[str, str]:
    """The splits that the folders in `parent` stand for.

    `recurring` are those that other folders hold too. There a mention is enough, as in `Class/final_test`. But
    `in_split`, below a folder that names a split, they are those that other splits hold too: the classes.
    """
    paths = {child: "/".join((*parent, child)) for child in children}
    given = {child: names.given(key) for child, path in paths.items() for key in (child, path) if names.is_given(key)}
    free = {child for child in children if given.get(child, "") is not None}
    marks = names.among(free)
    if in_split and marks.keys() != children:  # Among classes, one may be called train, or like any split.
        marks = names.among([child for child in free - recurring if names.within(child) != "train"])
        given = {child: split for child, split in given.items() if split is None or child not in recurring}
    elif not in_split:
        marks |= {c: split for c in recurring & free if (split := names.held_out(c, free)) is not None}
    marks |= {child: split for child, split in given.items() if split is not None}
    if in_split and set(marks.values()) == {"train"} and children != {parent[-1]}:
        return {}  # A class that is called train.
    # Without a train folder, the others are classes once the user has confirmed what is held out.
    unconfirmed = [c for c in marks if c not in given and not names.is_settled(c)]
    has_train = "train" in marks.values()
    if (unconfirmed or has_train) and (odd := children - marks.keys() - given.keys()):
        other, marked = min(odd), min(marks, key=lambda child: (marks[child] != "train", child))
        classes = " ".join(f"'{paths[child]}=none'" for child in sorted(marks))
        remedies = [f"'{other}=SPLIT' if both are splits", f"{classes} if both are classes"]
        if not has_train:
            remedies.append(f"'{marked}=SPLIT' if only {marked} is a split")
        raise InputError(
            f"The folder {paths[other]} lies beside a {marked.lower()} folder, so each could be a split or a class. "
            f"Pack with --split-of {', or '.join(remedies)}."
        )
    if not has_train and not in_split and (numbered := sorted(c for c in unconfirmed if c != unnumbered(c))):
        word = min(names.split_words(numbered[0]), default=numbered[0])
        raise InputError(
            f"The folder {paths[numbered[0]]} could be held out, or be one of a series, since no train folder lies "
            f"beside it. Pack with --split-of '{word}=SPLIT', or '{word}=none' if such folders are no splits."
        )
    if not (marks or given or in_split) and (pair := splits_abroad(children)):
        raise InputError(
            f"The folders {paths[pair[0]]} and {paths[pair[1]]} could be splits or classes. Name them train and test, "
            f"or pack with --split-of '{pair[0]}=SPLIT' for each, or '{pair[0]}=none' if they are no splits."
        )
    return marks


class FolderLabels(NamedTuple):
    classes: list[str]
    class_names: list[str]  # For each video; "" where it has none.
    splits: list[str]  # Likewise.
    has_splits: bool  # Whether the folders name the splits. If not, videos are "train".


def _read_tree(folders: set[Folder], names: SplitNames) -> tuple[dict[Folder, str | None], dict[Folder, Folder]]:
    """Each folder's split, if one on its path names any, and the rest of its path."""
    splits: dict[Folder, str | None] = {(): None}
    rest: dict[Folder, Folder] = {(): ()}
    # A folder that wraps all the others, such as `videos/`, is not a class.
    wrappers = len(shared_start([folder[:-1] for folder in folders]))
    tree = subfolders(folders)
    uses = Counter(child for children in tree.values() for child in children)
    splits_holding = defaultdict[str, set[str | None]](set)
    for parent, children in sorted(tree.items(), key=lambda item: len(item[0])):
        above = splits[parent]
        if above is None:
            recurring = {child for child in children if uses[child] > 1 and child not in parent}
        else:
            recurring = {child for child in children if len(splits_holding[class_key(child)] - {None}) > 1}
        marks = _marks_in(parent, children, names, recurring, in_split=above is not None)
        for child in children:
            own = marks.get(child)
            # What is held out stays so, whatever lies inside it.
            splits[*parent, child] = own if above is None or (above == "train" and own is not None) else above
            rest[*parent, child] = (*rest[parent], child) if own is None and len(parent) >= wrappers else rest[parent]
            for name in tree.get((*parent, child), ()):
                splits_holding[class_key(name)].add(splits[*parent, child])
        if above is None and "train" in marks.values():
            splits[parent] = UNUSED  # Videos that lie beside a train folder were kept out of it.
    return splits, rest


def splits_by_folders(videos: list[str], names: SplitNames) -> list[str | None]:
    """The split that each video's folders name, at any depth, or None."""
    folders = list(map(folder_of, videos))
    splits = _read_tree(set(folders), names)[0]
    return [splits[folder] for folder in folders]


def _from_class_on(paths: dict[Folder, Folder], marks: dict[Folder, str | None]) -> dict[Folder, Folder]:
    """Without the folders that only wrap a split's classes, as in `train/videos/Class` and `test/clips/Class`."""
    if all(marks[folder] is None for folder in paths):
        return paths
    training = {folder: path for folder, path in paths.items() if marks[folder] in ("train", None)}
    held_out = {folder: path for folder, path in paths.items() if folder not in training and path}
    wrapper = shared_start(list(training.values()))
    if wrapper not in training.values():
        inside = {class_key(path[len(wrapper)]) for path in training.values()}
        is_shared = all(path[: len(wrapper)] == wrapper for path in held_out.values())
        if is_shared or any(class_key(name) in inside for path in held_out.values() for name in path):
            paths = {f: path[len(wrapper) :] if path[: len(wrapper)] == wrapper else path for f, path in paths.items()}
    classes = {class_key(paths[folder][0]) for folder in training if paths[folder]}
    for folder in held_out:
        path = paths[folder]
        paths[folder] = next((path[depth:] for depth, name in enumerate(path) if class_key(name) in classes), path)
    return paths


def label_by_folders(videos: list[str], names: SplitNames | None = None, spellings: str | None = None) -> FolderLabels:
    """Read `Class/.../video`, with folders that name splits above or below the class."""
    folders = list(map(folder_of, videos))
    marks, rest = _read_tree(set(folders), names or SplitNames())
    # Training folders come first, since the first spelling names the class.
    paths = {folder: rest[folder] for folder in sorted(set(folders), key=lambda f: (marks[f] != "train", f))}
    paths = _from_class_on(paths, marks)
    uses = {}
    for folder, path in paths.items():
        if path:
            above = folder[: len(folder) - 1 - folder[::-1].index(path[0])]
            uses["/".join(above), path[0]] = "/".join((*above, path[0]))
    spelled = class_spellings(uses, spellings)
    class_names = [spelled[paths[folder][0]] if paths[folder] else "" for folder in folders]
    splits = SplitNames.settle(["train" if (mark := marks[folder]) is None else mark for folder in folders])
    if spelled:  # Training and validation need a label; a test set may lack them.
        splits = [split if name or split == "test" else UNUSED for name, split in zip(class_names, splits, strict=True)]
    has_splits = any(marks[folder] is not None for folder in paths)
    return FolderLabels(class_order(set(spelled.values())), class_names, splits, has_splits)


def for_training(folder: Path) -> Path | None:
    """Where the training videos of a held-out folder would lie: `data/train/videos` for `data/test/videos`."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100  (Links keep their names.)
    for above in folder, *folder.parents:
        if train := SplitNames().training_folder(above):
            return train / folder.relative_to(above)
    return None


def numbered_as_in_training(folder: Path, found: FolderLabels) -> FolderLabels:
    """A held-out folder that is read alone has the classes of its train folder, so that their numbers agree."""
    if not found.classes or found.has_splits or not (train := for_training(folder)):
        return found
    try:
        classes = label_by_folders(find_videos(train)).classes
    except (InputError, OSError):  # Then it gives no numbers to agree with.
        return found
    count = len(classes)
    numbers = class_numbers(classes, found.classes)
    if min(numbers) >= count:
        return found
    names = {name: classes[number] for name, number in zip(found.classes, numbers, strict=True)}
    return found._replace(classes=classes, class_names=[names.get(name, "") for name in found.class_names])
