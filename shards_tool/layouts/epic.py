"""EPIC-KITCHENS-55 and -100: long recordings, and CSV files of the actions in them."""

import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from shards_tool.choices import Choices
from shards_tool.layouts import columns, list_splits
from shards_tool.layouts.listing import Entry, Listing, settle_missing
from streamvid import InputError
from streamvid.labels import (
    Row,
    SplitNames,
    Table,
    column_name,
    files_by_name,
    folder_with_lists,
    parse_span,
    read_cells,
    read_table,
    whole_number,
)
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
# By the column that names an action: the edition, how its files' names start, and its numbers of classes.
_EDITIONS = {
    "uid": ("epic-kitchens-55", "epic_", {"verb": 125, "noun": 352}),
    "narration_id": ("epic-kitchens-100", "epic_100_", {"verb": 97, "noun": 300}),
}
_OFFICIAL = re.compile(r"epic_(100_(train|validation|test_timestamps)|train_action_labels|test_s[12]_timestamps)\.csv")


def find_annotations(folder: Path, videos: list[str], files: list[Path]) -> list[Path]:
    """The official files in or beside a folder of recordings that are named like P01_01.MP4, and their like in it."""
    if not any(re.fullmatch(r"p\d\d_\d{2,3}", PurePosixPath(video).stem.lower()) for video in videos):
        return []
    if lists := folder_with_lists(folder, lambda files: any(map(_OFFICIAL.fullmatch, files))):
        return [path for name, path in files_by_name(lists).items() if _OFFICIAL.fullmatch(name)]
    return [path for path in files if path.suffix.lower() == ".csv" and recognises(path)]


def _is_header(cells: list[str]) -> bool:
    return any(column_name(cell) in _NAMES[:-1] for cell in cells)


def recognises(path: Path) -> bool:
    """A list of one's own may have `video_id` and times too, but no column for an action's id, verb or noun."""
    names = set(table.names if (table := read_cells(path, _is_header, rows=0)) else ()) & set(_NAMES)
    return len(names) >= 3 and bool(names & set(_NAMES[3:-1]))


def _class_file(label: str, prefix: str, folders: list[Path]) -> Path | None:
    found = (files_by_name(folder).get(f"{prefix}{label}_classes.csv") for folder in folders)
    return next(filter(None, found), None)


def _class_names(label: str, count: int, path: Path | None) -> list[str]:
    """From the official class file, if there is one. Otherwise a class is named by its number."""
    names = dict(enumerate(map(str, range(count))))
    if path and (table := read_table(path, {"number": ("id", f"{label}_id"), "name": ("key", "class_key")}, "name")):
        for place, row in table[1]:
            if (number := whole_number(row.get("number", ""))) not in names:
                raise InputError(f"{place}: expected a class number below {count}.")
            names[number] = row["name"]
    return list(names.values())


def _labels(row: dict[str, str], counts: dict[str, int], place: str) -> dict[str, int]:
    if not (row.get("verb_class") or row.get("noun_class")):
        return {}
    labels = {}
    for label, count in counts.items():
        number = whole_number(row[f"{label}_class"])
        if number is None or number >= count:
            raise InputError(f"{place}: {label}_class must be a number below {count}, not {row[f'{label}_class']!r}.")
        labels[label] = number
    return labels


def _checked_rows(path: Path, choices: Choices) -> tuple[str, list[Row], list[str]]:
    """The column that names the file's actions, its rows, and a note on its columns."""
    table = read_cells(path, _is_header) or Table(path, [], [])
    header = table.names
    id_column = "uid" if "uid" in header else "narration_id"
    labelled = {"verb_class", "noun_class", "verb", "noun"} & set(header)
    for column in (id_column, *_NAMES[:3], *(("verb_class", "noun_class") if labelled else ())):
        if column not in header:
            raise InputError(f"{path}: the header row has no column {column}.")
    if not table.rows:
        raise InputError(f"{path} lists no actions.")
    places = {name: place for name in _NAMES if (place := table.place_of([name])) is not None}
    if "split" in choices.columns:
        split = table.settled(choices.columns).get("split")
    else:
        split = list_splits.split_column(
            table, [c for c in range(len(header)) if c not in places.values()], choices.names
        )
    places |= {} if split is None else {"split": split}
    return id_column, table.named_rows(places), columns.report(table, places, keeps_fields=False)


def _file_splits(tables: dict[Path, list[Row]], folder: Path, names: SplitNames) -> dict[Path, str]:
    """A file that names no split is `test` if it has no labels, and `train` if no other file could be."""
    named = list_splits.splits_of_files(list(tables), folder, names)
    sizes = Counter({path: len(rows) for path, rows in tables.items() if named[path] in (None, "train")})
    list_splits.require_plain_train(named, sizes, sizes.total(), names)
    pool = [
        path
        for path, rows in tables.items()
        if named[path] is None and {"verb_class", "split"} & rows[0][1].keys() == {"verb_class"}
    ]
    unclear = [path for path in pool if not list_splits.is_given(path, names)]
    if unclear and (training := [path for path in tables if named[path] == "train"]):
        raise list_splits.unclear_split(unclear[0], training[0])
    list_splits.require_one_pool({path: {"actions"} for path in unclear})
    return {path: ("train" if path in pool else "test") if split is None else split for path, split in named.items()}


def read(folder: Path, videos: list[str], annotations: list[Path], choices: Choices, *, skip_missing: bool) -> Listing:
    tables = {path: _checked_rows(path, choices) for path in annotations}
    file_splits = _file_splits({path: table[1] for path, table in tables.items()}, folder, choices.names)
    id_column = tables[annotations[0]][0]
    layout, prefix, counts = _EDITIONS[id_column]
    recordings = defaultdict(list)
    for video in videos:
        recordings[PurePosixPath(video).stem.lower()].append(video)

    entries, missing, place_of = [], [], dict[str, str]()
    for path, (column, rows, _) in tables.items():
        if column != id_column:
            raise InputError(
                f"{annotations[0]} and {path} are of different editions, whose classes differ. Pack them apart."
            )
        of_cell = list_splits.splits_of_cells([(place, r["split"]) for place, r in rows if "split" in r], choices.names)
        for place, row in rows:
            split = of_cell[row["split"]] if "split" in row else file_splits[path]
            is_older_test = (column, split) == ("uid", "test")
            test_set = {"test_set": "unseen" if "s2" in path.stem.lower() else "seen"} if is_older_test else {}
            span, labels = parse_span(row["start_timestamp"], row["stop_timestamp"], place), _labels(row, counts, place)
            action = str(whole_number(row[column]) or row[column])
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

    notes = [f"Labels and splits from {', '.join(map(str, annotations))}."]
    notes += settle_missing(missing, entries, skip_missing) + [
        line for _, _, lines in tables.values() for line in lines
    ]
    splits = SplitNames.settle([entry.sample.splits[0] for entry in entries])
    entries = [entry.in_splits((split,)) for entry, split in zip(entries, splits, strict=True)]
    class_files = {label: _class_file(label, prefix, [*(p.parent for p in annotations), folder]) for label in counts}
    classes = {label: _class_names(label, count, class_files[label]) for label, count in counts.items()}
    files = [*annotations, *filter(None, class_files.values())]
    return Listing(layout, entries, classes, notes, SHORT_SIDE, files, is_official=True)
