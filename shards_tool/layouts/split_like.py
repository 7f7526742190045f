"""Folders that are built like splits, in whatever language they are named."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from shards_tool.layouts.listing import examples
from streamvid import InputError
from streamvid.labels import (
    MAX_SPLITS,
    TRAIN_SHARE,
    Folder,
    SplitNames,
    built_like_splits,
    class_key,
    folder_of,
    subfolders,
    unnumbered,
)

_LOOSE = "."  # For the videos that lie beside the folders of a level, as `Class/1.mp4` does beside `Class/exam/`.


def _shared(held: Mapping[str, set[str]]) -> list[str]:
    """What several of the folders hold, if that is most of what most of them hold."""
    uses = Counter(name for own in held.values() for name in own)
    shared = {name for name, count in uses.items() if count > 1}
    alike = sum(2 * len(own & shared) > len(own) for own in held.values())
    return sorted(shared) if len(shared) > 1 and 2 * alike > len(held) else []


def _unclear(folders: list[str], fact: str, otherwise: str = "they are not") -> InputError:
    return InputError(
        f"Folders named {' and '.join(folders)} {fact}, so they could be splits. "
        f"Pass --split-of '{folders[0]}=SPLIT' for each, or '{folders[0]}=none' if {otherwise}."
    )


def check_folders(labels: Mapping[str, str], names: SplitNames, classes: Sequence[str] = ()) -> list[str]:
    """Refuse a few folders at one depth that share out the videos of the same classes, as `Class/treino` does.

    The user's word on one of the folders `classes` settles those inside too. Returns notes on what was passed over.
    """
    levels = defaultdict[int, dict[str, list[str]]](lambda: defaultdict(list))
    for video, label in labels.items():
        for depth, name in enumerate((*folder_of(video), _LOOSE)):
            levels[depth][name].append(label)
    notes = []
    for level in levels.values():
        if len(level) <= MAX_SPLITS and _shared({name: set(own) for name, own in level.items()}):
            sizes = Counter({name: len(own) for name, own in level.items()})
            folders = sorted(level.keys() - {_LOOSE})
            if built_like_splits(sizes) and not any(map(names.is_settled, [*level, *classes])):
                raise _unclear(folders, "share their classes with other videos")
            notes.append(f"Not used for labels or splits: the folders {examples(folders, MAX_SPLITS)}.")
    return notes


def check_classes(videos: list[str], names: SplitNames) -> None:
    """Refuse class folders that seem to hold the classes: a few with the same subfolders, or one with the others."""
    sizes = Counter[Folder](map(folder_of, videos))
    inside = subfolders(set(sizes))
    if (top := next((parent for parent, children in inside.items() if len(children) > 1), None)) is None:
        return
    held = {name: set(map(class_key, inside.get((*top, name), ()))) for name in sorted(inside[top])}
    keys = set(map(class_key, held))
    for name, own in held.items():
        if 2 * len(own & keys - {class_key(name)}) > max(len(own), 2) and not names.is_given(name):
            raise InputError(
                f"The folder {name} holds the classes that lie beside it, so it could be a split. "
                f"Pass --split-of '{name}=SPLIT', or '{name}=none' if it is a class."
            )
    shared = _shared(held) if len(held) <= MAX_SPLITS else []
    series, tops = set(map(unnumbered, shared)), Counter(folder[len(top) :][:1] for folder in sizes.elements())
    # A series such as `cam1` and `cam2` could be the classes if it is plain numbers, or one folder has most videos.
    # But numbered folders of one video each are only that video's.
    is_likely = (series == {""} or max(tops.values()) > TRAIN_SHARE * len(videos)) and len(videos) > len(sizes)
    could_be_classes = shared and (len(series) > 1 or is_likely)
    if could_be_classes and not any(
        names.is_settled(name) for one in held for name in (one, *inside.get((*top, one), ()))
    ):
        error = _unclear(list(held), f"hold the same subfolders, such as {shared[0]}", "no folder is a split")
        raise InputError(f"{error} If the subfolders are the splits, name those instead.")
