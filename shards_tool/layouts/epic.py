"""EPIC-KITCHENS-55 and -100: long recordings, and CSV files of the actions in them."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from shards_tool.layouts import text
from shards_tool.layouts.listing import Entry, Listing, hold_out, settle_missing
from streamvid import InputError
from streamvid.folder import split_in_name
from streamvid.shards import Sample

SHORT_SIDE = 256
# The frame columns are not read: they count a resampled clock, which can be minutes away from a recording's own.
_NAMES = (
    "video_id",
    "start_timestamp",
    "stop_timestamp",
    "narration_id",
    "uid",
    "verb_class",
    "noun_class",
    "narration",
)
_COLUMNS = {name: (name,) for name in _NAMES}
# By the column that names an action: the edition, how its files' names start, and its numbers of classes.
_EDITIONS = {
    "uid": ("epic-kitchens-55", "epic_", {"verb": 125, "noun": 352}),
    "narration_id": ("epic-kitchens-100", "epic_100_", {"verb": 97, "noun": 300}),
}
_OFFICIAL = re.compile(r"epic_(100_(train|validation|test_timestamps)|train_action_labels|test_s[12]_timestamps)\.csv")


def find_annotations(folder: Path, videos: list[str]) -> list[Path]:
    """The official files in or beside a folder of recordings that are named like P01_01.MP4."""
    if not any(re.fullmatch(r"p\d\d_\d{2,3}", PurePosixPath(video).stem.lower()) for video in videos):
        return []
    lists = text.find_lists(folder, lambda files: any(map(_OFFICIAL.fullmatch, files)))
    return [path for name, path in text.files_by_name(lists).items() if _OFFICIAL.fullmatch(name)] if lists else []


def _table(path: Path) -> tuple[list[str], list[text.Row]] | None:
    return text.read_table(path, _COLUMNS | {"any": _NAMES[:-1]}, "any")


def recognises(path: Path) -> bool:
    table = _table(path)
    return table is not None and len(set(table[0]) & set(_NAMES)) >= 3


def _class_names(label: str, count: int, prefix: str, folders: list[Path]) -> list[str]:
    """From the official class file, if it lies in one of the folders. Otherwise a class is named by its number."""
    names = dict(enumerate(map(str, range(count))))
    found = (text.files_by_name(folder).get(f"{prefix}{label}_classes.csv") for folder in folders)
    if path := next(filter(None, found), None):
        table = text.read_table(path, {"number": ("id", f"{label}_id"), "name": ("key", "class_key")}, "name")
        for place, row in table[1] if table else []:
            if (number := text.whole_number(row.get("number", ""))) not in names:
                raise InputError(f"{place}: expected a class number below {count}.")
            names[number] = row["name"]
    return list(names.values())


def _labels(row: dict[str, str], counts: dict[str, int], place: str) -> dict[str, int]:
    labels = {}
    for label, count in counts.items() if row.get("verb_class") or row.get("noun_class") else ():
        number = text.whole_number(row[f"{label}_class"])
        if number is None or number >= count:
            raise InputError(f"{place}: {label}_class must be a number below {count}, not {row[f'{label}_class']!r}.")
        labels[label] = number
    return labels


def _checked_rows(path: Path) -> tuple[str, list[text.Row]]:
    """The column that names the file's actions, and its rows."""
    header, rows = _table(path) or ([], [])
    id_column = "uid" if "uid" in header else "narration_id"
    labelled = {"verb_class", "noun_class", "verb", "noun"} & set(header)
    for column in (id_column, *_NAMES[:3], *(("verb_class", "noun_class") if labelled else ())):
        if column not in header:
            raise InputError(f"{path}: the header row has no column {column}.")
    if not rows:
        raise InputError(f"{path} lists no actions.")
    return id_column, rows


def read(folder: Path, videos: list[str], annotations: list[Path], *, skip_missing: bool) -> Listing:
    tables = {path: _checked_rows(path) for path in annotations}
    id_column = tables[annotations[0]][0]
    layout, prefix, counts = _EDITIONS[id_column]
    recordings = defaultdict(list)
    for video in videos:
        recordings[PurePosixPath(video).stem.lower()].append(video)

    entries, missing, place_of = [], [], dict[str, str]()
    for path, (column, rows) in tables.items():
        if column != id_column:
            raise InputError(
                f"{annotations[0]} and {path} are of different editions, whose classes differ. Pack them apart."
            )
        split = split_in_name(path.stem) or ("train" if "verb_class" in rows[0][1] else "test")
        test_set = (
            {"test_set": "unseen" if "s2" in path.stem.lower() else "seen"}
            if (column, split) == ("uid", "test")
            else {}
        )
        for place, row in rows:
            span, labels = text.span(row["start_timestamp"], row["stop_timestamp"], place), _labels(row, counts, place)
            action = str(text.whole_number(row[column]) or row[column])
            if not action or place_of.setdefault(action, place) != place:
                raise InputError(
                    f"{place}: the {column} {action!r} is empty, or is used again after {place_of.get(action)}."
                )
            match recordings.get(row["video_id"].lower(), []):
                case []:
                    missing.append(f"{place}: there is no recording {row['video_id']} in {folder}")
                case [video]:
                    metadata = {
                        "id": action,
                        "start": span[0],
                        "stop": span[1],
                        "narration": row.get("narration", ""),
                        **test_set,
                    }
                    entries.append(Entry(video, Sample(video, labels, (split,), metadata), video, span, place))
                case several:
                    raise InputError(f"{place}: {row['video_id']} could be {several[0]} or {several[1]}. Remove one.")

    notes = [f"Actions from {', '.join(map(str, annotations))}.", *settle_missing(missing, entries, skip_missing)]
    folders = [*(path.parent for path in annotations), folder]
    classes = {label: _class_names(label, count, prefix, folders) for label, count in counts.items()}
    return Listing(layout, hold_out(entries, "val"), classes, notes, SHORT_SIDE)
