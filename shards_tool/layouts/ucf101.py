"""UCF101: `Class/v_Class_g01_c01.avi`, with or without the official lists."""

import re
from pathlib import Path, PurePosixPath

from shards_tool.layouts.listing import UCF101_NAME, Entry, Listing, coverage_notes
from shards_tool.layouts.official import stem_of
from streamvid import InputError
from streamvid.labels import class_order, files_by_name, matching_rows, path_rows, whole_number
from streamvid.shards import Sample

_LIST = re.compile(r"(?P<split>train|val|test)list0*(?P<fold>[1-9])\.txt")
_CLASS_ROW = re.compile(r'"?(\d{1,9})[\s,;|"]+([^\s,;|"]+)"?')
_TEST_GROUPS = (range(1, 8), range(8, 15), range(15, 22))

# By clip name in lower case: the class, and the split in each fold.
_Assignments = dict[str, tuple[str, dict[int, str]]]


def recognises(videos: list[str]) -> bool:
    return 2 * sum(bool(UCF101_NAME.fullmatch(stem_of(video))) for video in videos) > len(videos)


def holds_lists(files: dict[str, Path]) -> bool:
    return any(map(_LIST.fullmatch, files))


def _read_classes(path: Path) -> list[str]:
    rows = [match for _, match in matching_rows(path, _CLASS_ROW.fullmatch, "a number and a class")]
    names = {int(row[1]): row[2] for row in rows}
    if sorted(names) != list(range(1, len(rows) + 1)) or len(set(names.values())) != len(rows):
        raise InputError(f"{path} must number its classes from 1, each once.")
    return [names[number] for number in sorted(names)]


def _read_lists(folder: Path) -> tuple[_Assignments, list[str]]:
    files = files_by_name(folder)
    classes = _read_classes(files["classind.txt"]) if "classind.txt" in files else []
    numbers = {name.lower(): number for number, name in enumerate(classes, 1)}
    assignments: _Assignments = {}
    for name, path in files.items():
        if not (kind := _LIST.fullmatch(name)):
            continue
        fold, split = int(kind["fold"]), kind["split"]
        for place, listed, label in path_rows(path):
            # The folder names the class: HandstandPushups holds v_HandStandPushups_*.
            action, clip = ["", *listed.split("/")][-2:]
            if not action or (classes and action.lower() not in numbers):
                raise InputError(f"{place}: {listed} does not start with the folder of a class in classInd.txt.")
            if classes and label and whole_number(label[0]) != numbers[action.lower()]:
                raise InputError(f"{place}: classInd.txt numbers {action} {numbers[action.lower()]}, not {label[0]}.")
            _, splits = assignments.setdefault(clip.rpartition(".")[0].lower(), (action, {}))
            if (other := splits.setdefault(fold, split)) != split:
                raise InputError(f"{place}: {listed} is listed for both {other} and {split}.")
    return assignments, classes or class_order({action for action, _ in assignments.values()})


def _from_names(clips: list[PurePosixPath]) -> tuple[_Assignments, list[str]]:
    assignments: _Assignments = {}
    named = [(clip, name) for clip in clips if (name := UCF101_NAME.fullmatch(clip.stem))]
    # Folders name the classes, unless they mix actions, as `train/` and `test/` would.
    by_folder = len({clip.parent.name for clip, _ in named}) == len(
        {(c.parent.name, n["action"].lower()) for c, n in named}
    )
    for clip, name in named:
        splits = {
            fold: "test" if int(name["group"]) in groups else "train" for fold, groups in enumerate(_TEST_GROUPS, 1)
        }
        assignments[clip.stem.lower()] = (by_folder and clip.parent.name) or name["action"], splits
    return assignments, class_order({action for action, _ in assignments.values()})


def read(folder: Path, videos: list[str], lists: Path | None) -> Listing:
    clips = list(map(PurePosixPath, videos))
    assignments, classes = _read_lists(lists) if lists else _from_names(clips)
    present = {clip.stem.lower() for clip in clips} & assignments.keys()
    if not present:
        raise InputError(f"The lists in {lists} name none of the videos in {folder}.")
    numbers = {name.lower(): number for number, name in enumerate(classes)}
    folds = range(1, max(max(splits) for _, splits in assignments.values()) + 1)
    entries = []
    for video, clip in zip(videos, clips, strict=True):
        action, splits = assignments.get(clip.stem.lower(), (clip.parent.name, {}))
        labels = {"class": numbers[action.lower()]} if action.lower() in numbers else {}
        name = UCF101_NAME.fullmatch(clip.stem)
        metadata = {"group": int(name["group"])} if name else {}
        sample = Sample(video, labels, tuple(splits.get(fold, "") for fold in folds), metadata)
        entries.append(Entry(video, sample, f"{action.lower()}/{metadata.get('group', clip.stem)}"))

    source = f"{lists}." if lists else "the names, by UCF101's rules. No official lists were used."
    notes = [f"Labels and splits from {source}", *coverage_notes(len(present), len(assignments))]
    found = files_by_name(lists) if lists else {}
    files = [path for name, path in found.items() if _LIST.fullmatch(name) or name == "classind.txt"]
    return Listing("ucf101", entries, {"class": classes}, notes, files=files, is_official=True)
