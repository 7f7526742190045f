"""Lists of videos: CSV or TSV with a header, and the `path label` files of mmaction2 and pytorchvideo."""

import dataclasses
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shards_tool.choices import Choices
from shards_tool.layouts import columns, fields, folders, list_splits, list_times, split_like
from shards_tool.layouts.list_splits import Row
from shards_tool.layouts.listing import Entry, Listing, examples, group_in_name, settle_missing
from streamvid import InputError
from streamvid.labels import (
    MAX_CLASSES,
    Finder,
    Roles,
    SplitNames,
    Table,
    class_order,
    class_spellings,
    is_number,
    label_by_folders,
    parse_span,
    two_times,
    whole_number,
)
from streamvid.shards import Sample

SHORT_SIDE = 256  # For clips that are cut out, and so have to be encoded again.


class List(NamedTuple):
    table: Table
    roles: Roles


def open_lists(paths: Sequence[Path], find: Finder, choices: Choices) -> list[List]:
    tables = [columns.read_list(path, find, choices) for path in paths]
    return [List(table, columns.choose(table, find, choices, has_labels=False)) for table in tables]


def plain_label(cell: str, place: str) -> str:
    if any(unicodedata.category(character) == "Cc" for character in cell):
        raise InputError(f"{place}: the label {cell!r} holds a control character.")
    return "" if cell == "-1" else cell  # -1 is pytorchvideo's "no label".


def _rows(source: List, file_split: str | None, find: Finder, choices: Choices, missing: list[str]) -> Iterator[Row]:
    table, roles = source
    times = [role for role in ("start", "end", "duration") if role in roles]
    ticks = [list_times.ticks_per_second(table, roles[role], choices) for role in times]
    is_held_out = file_split not in (None, "train") and choices.names.exactly(table.path.stem) is not None
    found = []
    # Rows such as totals name no video, and their other cells mean nothing.
    for number, (place, cells) in enumerate(table.rows):
        row = {role: cells[column] for role, column in roles.items()}
        match find(row["path"], table.path.parent):
            case []:
                missing.append(f"{place}: there is no video {row['path']!r} in {find.folder}")
            case [video]:
                found.append((place, video, row, number))
            case several:
                raise InputError(f"{place}: {row['path']} could be {several[0]} or {several[1]}. Give its whole path.")
    of_cell = list_splits.splits_of_cells(
        [(place, r["split"]) for place, _, r, _ in found if "split" in r], choices.names
    )
    for place, video, row, number in found:
        split = of_cell[row["split"]] if "split" in row else file_split
        if is_held_out and split == "train":
            raise InputError(
                f"{place}: the row says train, and the file's name does not. "
                f"Pass --split-of '{table.path.name}=none' to follow the rows, or --column split=none for the name."
            )
        span = None
        if any(row[role] for role in times):
            in_one_cell = two_times(row["start"]) if roles["start"] == roles[times[1]] else None
            start, stop = in_one_cell or (row["start"], row[times[1]])
            try:
                span = parse_span(start, stop, place, ticks=ticks, is_duration="duration" in row)
            except InputError as error:
                raise InputError(f"{error} To pack whole videos, pass --column start=none.") from None
        label = plain_label(row["label"], place) if "label" in row else None
        yield Row(video, span, label, split, row.get("group", ""), table.path, place, number)


def _class_numbers(rows: list[Row], choices: Choices) -> tuple[list[str], dict[str, int]]:
    """The classes, and the number of each label as written."""
    uses: dict[tuple[str, str], str] = {}
    for row in sorted(rows, key=lambda row: row.split != "train"):
        if row.label:
            uses.setdefault((str(row.file), row.label), row.place)
    places = {label: place for (_, label), place in reversed(uses.items())}
    numbers = {label: number for label in places if (number := whole_number(label)) is not None}
    if len(numbers) == len(places):
        for label, number in numbers.items():
            if number >= MAX_CLASSES:
                raise InputError(f"{places[label]}: the class number {label} is over the limit of {MAX_CLASSES:,}.")
        return list(map(str, range(max(numbers.values(), default=-1) + 1))), numbers
    is_confirmed = any(choices.columns.get("label", ()))
    if (
        not is_confirmed
        and (odd := [label for _, label in uses if label not in numbers and is_number(label)])
        and (2 * sum(map(is_number, places)) > len(places))
    ):
        raise InputError(
            f"{places[odd[0]]}: the label {odd[0]} is a number, but no class number. "
            "Pass --column label=NAME, with this column if its values name classes or with another, "
            "or --column label=none to keep it as a field."
        )
    spelled = class_spellings(uses, choices.spellings)
    classes = class_order(set(spelled.values()))
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, {label: numbers[name] for label, name in spelled.items()}


def _clips(rows: list[Row], numbers: dict[str, int]) -> list[Row]:
    """One row for each clip. Lists may repeat a clip, as when one gives its label and another its split."""
    described = {row.video for row in rows if row.span}
    clips: dict[tuple[str, tuple[float, ...]], Row] = {}
    for row in sorted(rows, key=lambda row: row.label is None):
        if row.label is None and not row.span and row.video in described:
            continue
        first = clips.setdefault((row.video, row.span or ()), row)
        if row.label is not None and numbers.get(row.label) != numbers.get(first.label or ""):
            raise InputError(
                f"{row.place}: {row.video} is labelled {row.label!r}, and {first.label!r} in {first.place}."
            )
    return [clips[key] for key in sorted(clips)]


def _with_folder_labels(rows: list[Row], choices: Choices) -> list[Row]:
    """Rows of lists that have no labels take their class folder's name or, if other lists do, its label there."""
    if list(choices.columns.get("label", ())) == [None] or {row.video for row in rows} == {
        r.video for r in rows if r.label is not None
    }:
        return rows
    videos = sorted({row.video for row in rows})
    folder_of = dict(zip(videos, label_by_folders(videos, choices.names, choices.spellings).class_names, strict=True))
    pairs = {(folder_of[row.video], row.label) for row in rows if row.label}
    label_of = dict(pairs) if pairs else {name: name for name in folder_of.values()}
    if pairs and not (len(pairs) == len(label_of) == len(set(label_of.values())) and "" not in label_of):
        return rows
    labelled = {row.video for row in rows if row.label is not None}
    return [row if row.video in labelled else row._replace(label=label_of.get(folder_of[row.video])) for row in rows]


def _check_columns_exist(lists: list[List], choices: Choices) -> None:
    for role, names in {**choices.columns, "field": choices.fields}.items():
        for name in filter(None, names):
            if all(table.asked_for(name) is None for table, _ in lists):
                raise InputError(f"--column {role}={name}: the columns are {', '.join(lists[0].table.header)}.")


def _check_nothing_is_held_out(
    lists: list[List], rows: list[Row], splits: dict[str, str | None], choices: Choices
) -> list[str]:
    """Where no held-out split is known, refuse the columns and folders that could give one. Returns notes."""
    if any(split not in (None, "train") for split in splits.values()):
        return []
    has_labels = any(row.label for row in rows)
    notes = [note for one in lists for note in list_splits.check_unused_columns(*one, choices, has_labels=has_labels)]
    labels = {row.video: row.label for row in rows if row.label and row.split is None}
    return notes + split_like.check_folders(labels, choices.names)


def _source(one: List, rows: list[Row]) -> fields.Source:
    return fields.Source(*one, {row.number: (row.video, row.span) for row in rows})


def _described(
    listing: Listing, sources: list[fields.Source], asides: Sequence[List], find: Finder, choices: Choices
) -> Listing:
    notes, missing = list(listing.notes), list[str]()
    holds_out = any(entry.sample.splits[0] != "train" for entry in listing.entries)
    for one in asides:
        if not holds_out:
            notes += list_splits.check_unused_columns(*one, choices, has_labels=bool(listing.classes))
        sources = [*sources, _source(one, list(_rows(one, None, find, choices, missing)))]
        notes += columns.report(*one)
    notes += settle_missing(missing, listing.entries, skip=True)
    files = [*listing.files, *(table.path for table, _ in asides)]
    return fields.add(dataclasses.replace(listing, notes=notes, files=files), sources)


def describe(listing: Listing, asides: Sequence[List], find: Finder, choices: Choices) -> Listing:
    """Add the fields of lists that were found, and give nothing else. They do not choose the videos."""
    if asides:
        _check_columns_exist(list(asides), choices)
    return _described(listing, [], asides, find, choices)


def read(
    lists: list[List], find: Finder, choices: Choices, *, skip_missing: bool, asides: Sequence[List] = ()
) -> Listing:
    """The clips that `lists` name, with the fields of these and of `asides`."""
    _check_columns_exist([*lists, *asides], choices)
    file_splits = list_splits.splits_of_files([table.path for table, _ in lists], find.folder, choices.names)
    missing: list[str] = []
    by_list = [list(_rows(one, file_splits[one.table.path], find, choices, missing)) for one in lists]
    rows = [row for own in by_list for row in own]
    missing_notes = settle_missing(missing, rows, skip_missing)
    sizes = Counter(file for file, _ in {(row.file, row.video) for row in rows})
    list_splits.require_plain_train(file_splits, sizes, len(find.videos), choices.names)
    splits, split_notes = list_splits.splits_of_videos(rows, find.folder, choices)
    listed = {row.video for row in rows}
    unlisted = [video for video in find.videos if video not in listed]
    label_files = [str(table.path) for table, roles in lists if "label" in roles]
    if not label_files and all(row.split not in (None, "train") and not row.span for row in rows):
        # Lists that only say what to hold out leave the rest for training.
        rows += [Row(video, None, None, None, "", Path(), "") for video in unlisted]
        splits |= dict(zip(unlisted, folders.stated_splits(find.folder, unlisted, choices.names), strict=True))
        unlisted = []
    rows = _with_folder_labels(rows, choices)
    split_notes += _check_nothing_is_held_out(lists, rows, splits, choices)
    classes, numbers = _class_numbers(rows, choices)
    groups = {row.video: row.group for row in rows if row.group}

    clips, entries = _clips(rows, numbers), []
    settled = SplitNames.settle(["train" if (split := splits.get(row.video)) is None else split for row in clips])
    for row, split in zip(clips, settled, strict=True):
        metadata: dict[str, object] = {"start": row.span[0], "stop": row.span[1]} if row.span else {}
        if group := row.group or groups.get(row.video):
            metadata["group"] = group
        sample = Sample(row.video, {"class": numbers[row.label]} if row.label else {}, (split,), metadata)
        group = f"/{group}" if group else group_in_name(row.video)
        entries.append(Entry(row.video, sample, group, row.span, row.place, splits.get(row.video) is not None))

    source = ", ".join(label_files) or ("the class folders" if classes else "")
    notes = [f"Labels from {source}." if source else "No list or folder gives labels.", *missing_notes]
    if unlisted:
        notes.append(f"Not listed, and so not packed: {examples(unlisted)}.")
    if classes and (bare := [entry.origin or entry.file for entry in entries if not entry.sample.labels]):
        notes.append(f"Packed with no label: {examples(bare)}.")
    notes += split_notes + [line for one in lists for line in columns.report(*one)]
    resize = SHORT_SIDE if any(entry.span for entry in entries) else None
    listing = Listing("list", entries, {"class": classes} if classes else {}, notes, resize, list(file_splits))
    return _described(listing, list(map(_source, lists, by_list)), asides, find, choices)
