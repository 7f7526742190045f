"""The splits that the names and cells of lists give."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shards_tool.choices import Choices
from shards_tool.layouts import folders
from shards_tool.layouts.kinds import is_content
from shards_tool.layouts.listing import examples
from streamvid import InputError
from streamvid.labels import UNUSED, Roles, SplitNames, Table, built_like_splits, names_a_measure, unnumbered, words

_MAX_SPLITS = 20


class Row(NamedTuple):
    """What a list says about one clip."""

    video: str
    span: tuple[float, float] | None
    label: str | None  # None if its list has no labels, and "" if its cell is empty.
    split: str | None
    group: str
    file: Path
    place: str
    number: int = -1  # In its table.


def holds_splits(table: Table, column: int, names: SplitNames) -> bool:
    values = set(table.values(column))
    is_status = {value.lower() for value in values} == {"valid"}
    return 0 < len(values) <= _MAX_SPLITS and not is_status and names.among(values).keys() == values


def has_two_splits(table: Table, column: int, choices: Choices) -> bool:
    return holds_splits(table, column, choices.names) and len(set(table.values(column))) > 1


def _could_hold_splits(table: Table, column: int, names: SplitNames) -> bool:
    """Whether its name speaks of splits, or some of its cells are held out, or most are train."""
    counts, title = Counter(table.cells(column)), table.header[column]
    if not 1 < len(counts) <= _MAX_SPLITS:
        return False
    if re.search("split|subset|partition|fold$", table.title(column)) or (names.mentioned(title) and len(counts) <= 3):
        return True
    split_of = names.within if len(counts) <= 3 else names.exactly
    held_out = {cell.lower() for cell in counts if split_of(cell) not in (None, "train")}
    return bool(held_out - {"valid"}) or names.exactly(counts.most_common(1)[0][0]) == "train"


def split_column(table: Table, free: Sequence[int], names: SplitNames) -> int | None:
    """The column whose cells are the names of splits. One that only looks so is refused."""
    free = [column for column in free if len({row[column] for _, row in table.rows[:1000]}) <= _MAX_SPLITS + 1]
    sure = [column for column in free if holds_splits(table, column, names)]
    doubtful = [column for column in free if _could_hold_splits(table, column, names)]
    if len({tuple(table.cells(column)) for column in sure}) == 1:
        return sure[0]
    for column in (*sure, *doubtful):
        raise _unclear_column(table, column)
    return None


def _unclear_column(table: Table, column: int) -> InputError:
    values = ", ".join(map(repr, sorted(set(table.cells(column)))[:5]))
    remedy = f"Pass {table.option(split=column)}, with --split-of VALUE=SPLIT if need be, or --column split=none"
    return table.unclear(column, f"splits ({values})", f"{remedy} to keep it as a field")


def check_unused_columns(table: Table, roles: Roles, choices: Choices, *, has_labels: bool) -> list[str]:
    """A column of a few values could be the user's own splits, in whatever words.

    It is refused where splits would be made across them, which is for labelled data. Otherwise it gets a note.
    """
    notes: list[str] = []
    if "split" in roles or "split" in table.settled(choices.columns):
        return notes
    for column, title in enumerate(table.header):
        cells = table.cells(column)
        if column in roles.values() or names_a_measure(title) or not built_like_splits(Counter(cells)):
            continue
        if column in map(table.asked_for, choices.fields) or is_content(table, column):
            continue
        labels = table.cells(roles["label"]) if "label" in roles else []
        if not len(set(zip(cells, labels, strict=False))) == len(set(labels)) == len(set(cells)):  # The labels again.
            if has_labels:
                raise _unclear_column(table, column)
            notes.append(f"{title or column + 1} gives no splits. If it should, pass {table.option(split=column)}.")
    return notes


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


def require_plain_train(splits: Mapping[Path, str | None], sizes: Counter[Path], total: int, names: SplitNames) -> None:
    """A name such as `not_train.csv` says more than train. It is believed only of the one list that has most videos."""
    doubtful = names.doubtful({path.stem for path in splits})
    training = [path for path, split in splits.items() if split == "train"]
    for path in training:
        if path.stem in doubtful and not is_given(path, names):
            series = [other for other in training if unnumbered(other.stem) == unnumbered(path.stem)]
            if series != training or 2 * sum(sizes[other] for other in series) < total:
                raise InputError(
                    f"The name of {path} says train and more, so it could be for training or not. "
                    f"Pass --split-of '{path.name}=SPLIT', where SPLIT is train, val, test or unused."
                )


def splits_of_cells(cells: Sequence[tuple[str, str]], names: SplitNames) -> dict[str, str]:
    """The split that each value of a column stands for, from (place, cell) pairs."""
    places = {cell: place for place, cell in reversed(cells)}
    doubtful, splits = names.doubtful(places), {}
    for cell, place in reversed(places.items()):
        if (split := names.within(cell)) is None or cell in doubtful:
            fault = f"must be train, val or test, not {cell!r}" if cell else "is empty"
            remedy = f"'{cell}=SPLIT'" if cell else "'=unused' to give such rows none, or '=train'"
            raise InputError(
                f"{place}: the split {fault}. "
                f"Pass --split-of {remedy}, or name another column with --column split=NAME or split=none."
            )
        splits[cell] = split
    return splits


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
        if unnumbered(str(first)) != unnumbered(str(other)):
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


def _class_words(rows: list[Row], names: SplitNames) -> list[str]:
    """The labels that sound like splits, but stand at one depth in the paths of their own videos and in no others."""
    found = []
    for label in {row.label for row in rows if row.label and names.mentioned(row.label)}:
        wanted = set(words(label))
        depths = {
            row: [
                depth for depth, name in enumerate(row.video.split("/")[:-1] or [row.video]) if wanted <= {*words(name)}
            ]
            for row in rows
            if row.label
        }
        is_own = all(bool(own) == (row.label == label) for row, own in depths.items())
        if is_own and len({depth for own in depths.values() for depth in own}) == 1:
            found.append(label)
    return found


def splits_of_videos(rows: list[Row], folder: Path, choices: Choices) -> tuple[dict[str, str | None], list[str]]:
    """Each video's split, or None where nothing gives one, and notes on where they came from."""
    stated, videos = _stated_splits(rows), sorted({row.video for row in rows})
    splits: dict[str, str | None] = {video: row.split for video, row in stated.items()}
    sources = list(dict.fromkeys(str(row.file) for row in stated.values()))
    names = choices.names.without(_class_words(rows, choices.names))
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
