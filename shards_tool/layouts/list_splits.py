"""The splits that the names and cells of lists give."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shards_tool.choices import Choices
from shards_tool.layouts import folders
from shards_tool.layouts.listing import examples
from shards_tool.layouts.text import Table
from streamvid import InputError
from streamvid.naming import UNUSED, SplitNames

_MOST_SPLITS = 20


class Row(NamedTuple):
    """What a list says about one clip."""

    video: str
    span: tuple[float, float] | None
    label: str | None  # None if its list has no labels, and "" if its cell is empty.
    split: str | None
    group: str
    file: Path
    place: str


def holds_splits(table: Table, column: int, names: SplitNames) -> bool:
    values = set(table.values(column))
    is_status = {value.lower() for value in values} == {"valid"}
    return 0 < len(values) <= _MOST_SPLITS and not is_status and names.among(values).keys() == values


def has_two_splits(table: Table, column: int, choices: Choices) -> bool:
    return holds_splits(table, column, choices.names) and len(set(table.values(column))) > 1


def _could_hold_splits(table: Table, column: int, names: SplitNames) -> bool:
    """Whether its name speaks of splits, or some of its cells are held out, or most are train."""
    counts, title = Counter(table.cells(column)), table.header[column]
    if not 1 < len(counts) <= _MOST_SPLITS:
        return False
    if re.search("split|subset|partition|fold$", table.title(column)) or (names.mentioned(title) and len(counts) <= 3):
        return True
    split_of = names.within if len(counts) <= 3 else names.exactly
    held_out = {cell.lower() for cell in counts if split_of(cell) not in (None, "train")}
    return bool(held_out - {"valid"}) or names.exactly(counts.most_common(1)[0][0]) == "train"


def split_column(table: Table, free: Sequence[int], names: SplitNames) -> int | None:
    """The column whose cells are the names of splits. One that only looks so is refused."""
    sure = [column for column in free if holds_splits(table, column, names)]
    doubtful = [column for column in free if _could_hold_splits(table, column, names)]
    if len({tuple(table.cells(column)) for column in sure}) == 1:
        return sure[0]
    for column in (*sure, *doubtful):
        values = ", ".join(map(repr, sorted(set(table.cells(column)))[:5]))
        remedy = f"Pass {table.option(split=column)}, with --split-of VALUE=SPLIT if need be, or --column split=none"
        raise table.unclear(column, f"splits ({values})", remedy)
    return None


def is_given(path: Path, names: SplitNames) -> bool:
    return any(map(names.is_given, (str(path), path.name, path.stem)))


def splits_of_files(paths: Sequence[Path], folder: Path, names: SplitNames) -> dict[Path, str | None]:
    """The split that each list's name gives, or else a folder that sets it apart from the videos and other lists."""
    shared = Path(os.path.commonpath([folder.absolute(), *(path.absolute().parent for path in paths)]))
    apart = Path(os.path.commonpath([path.absolute().parent for path in paths])) if len(paths) > 1 else shared
    splits = {}
    for path in paths:
        if keys := [key for key in (str(path), path.name, path.stem) if names.is_given(key)]:
            splits[path] = names.given(keys[0])
            continue
        inside = path.absolute().is_relative_to(folder.absolute())
        above = path.absolute().parent.relative_to(shared if inside else apart).parts if inside or paths[1:] else ()
        found = [names.within(path.stem), *map(names.exactly, reversed(above))]
        splits[path] = next(
            (split for split in found if split not in (None, "train")), "train" if "train" in found else None
        )
    return splits


def split_of_cell(cell: str, place: str, names: SplitNames) -> str:
    if (split := names.within(cell)) is None:
        raise InputError(
            f"{place}: the split must be train, val or test, not {cell!r}. "
            f"Pass --split-of '{cell}=SPLIT', or name another column with --column split=NAME or split=none."
        )
    return split


def unclear_split(path: Path, beside: Path) -> InputError:
    name = path if path.name == beside.name else path.name
    return InputError(
        f"{path} names no split, so beside {beside} it could be for training or held out. "
        f"Pass --split-of '{name}=SPLIT', where SPLIT is train, val or test, or none if it is no split."
    )


def require_one_pool(labels_of: dict[Path, set[str]]) -> None:
    """Lists that name no split are one pool if they are numbered parts, or if each holds a class of its own."""
    labels = [label for own in labels_of.values() for label in own]
    if len(labels) == len(set(labels)) == len(labels_of):
        return
    for first, other in itertools.pairwise(labels_of):
        if re.sub(r"\d+", "", str(first)) != re.sub(r"\d+", "", str(other)):
            raise unclear_split(other, first)


def _stated_splits(rows: list[Row]) -> dict[str, Row]:
    """The first row that gives each video a split."""
    stated: dict[str, Row] = {}
    for row in rows:
        if row.split is not None and (first := stated.setdefault(row.video, row)).split != row.split:
            raise InputError(
                f"{row.place}: {row.video} is listed for {row.split}, and for {first.split} in {first.place}."
            )
    return stated


def _left_over(rows: list[Row], splits: dict[str, str | None], names: SplitNames) -> dict[str, str]:
    """Check the lists that give no split. Returns their videos that a training list has passed over."""
    by_file: dict[Path, list[Row]] = {}
    for row in rows:
        if row.split is None:
            by_file.setdefault(row.file, []).append(row)
    training = next((row.file for row in rows if row.split == "train"), None)
    unused, pools = dict[str, str](), []
    for file, own in by_file.items():
        if is_given(file, names):
            continue
        if any(splits.get(row.video) is not None for row in own):
            unused |= {row.video: UNUSED for row in own if training and splits.get(row.video) is None}
        elif training:
            raise unclear_split(file, training)
        else:
            pools.append(own)
    if len({frozenset(row.video for row in own) for own in pools}) > 1:
        pools.sort(key=len, reverse=True)
        # Where a list has no labels, its videos' folders stand for them.
        require_one_pool({own[0].file: {row.label or row.video.rpartition("/")[0] for row in own} for own in pools})
    return unused


def splits_of_videos(rows: list[Row], folder: Path, choices: Choices) -> tuple[dict[str, str | None], list[str]]:
    """Each video's split, or None where nothing gives one, and notes on where they came from."""
    stated, videos = _stated_splits(rows), sorted({row.video for row in rows})
    splits: dict[str, str | None] = {video: row.split for video, row in stated.items()}
    sources = list(dict.fromkeys(str(row.file) for row in stated.values()))
    names = choices.names.without({row.label for row in rows if row.label})  # Such folders are classes.
    try:
        by_path = dict(zip(videos, folders.stated_splits(folder, videos, names), strict=True))
    except InputError:
        if not stated:
            raise
        by_path = {}
    unstated = [row for row in rows if row.video not in stated]
    if any(by_path.get(row.video) is not None for row in unstated):
        splits = by_path | splits
        sources.append("the videos' paths")
    splits |= _left_over(rows, splits, choices.names)
    notes = [f"Splits from {', '.join(sources)}."] if sources else []
    if moved := [v for v, row in stated.items() if row.split == "train" and by_path.get(v) not in (None, "train")]:
        notes.append(f"Listed for train, although their paths say otherwise: {examples(moved)}.")
    return splits, notes
