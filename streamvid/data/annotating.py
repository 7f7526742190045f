"""Applying a list to a table of rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamvid.data.lists import Annotations, read_annotations
from streamvid.data.matching import Matches, match
from streamvid.data.pairing import UNNAMED, paired
from streamvid.data.rows import AS_STORED, WHOLE, Rows
from streamvid.data.values import objects
from streamvid.data.videos import Ints
from streamvid.errors import InputError
from streamvid.labels import MAX_CLASSES, class_key, class_numbers, class_order, whole_number
from streamvid.shards.index import NO_LABEL, texts

_KEPT = -2  # In place of a class number.


def _distinct(listed: Annotations, matches: Matches) -> Matches:
    """Without rows that only repeat another. Rows about the same frames must agree on labels and split."""
    keep = np.ones(len(matches.ids), bool)
    repeated = np.flatnonzero(np.bincount(matches.ids)[matches.ids] > 1)
    said: dict[tuple[object, ...], tuple[int, str]] = {}
    seen = set()
    for place, line, video, span in zip(repeated, *(column[repeated].tolist() for column in matches[:3]), strict=True):
        cells = {"split": listed.splits[line]} | {name: column[line] for name, column in listed.labels.items()}
        for name, cell in cells.items():
            first, other = said.setdefault((video, listed.seconds[line], name), (line, cell)) if cell else (line, cell)
            if class_key(other) != class_key(cell):
                raise InputError(
                    f"{listed.places[line]}: the {name} of {listed.paths[line]} is {cell!r}, and {other!r} in "
                    f"{listed.places[first]}. For several labels on one video, give a list in a column of another name."
                )
        key = video, *span, *cells.values(), repr([column[line] for column in listed.fields.values()])
        keep[place] = key not in seen
        seen.add(key)
    return matches.take(keep)


def _by_number(listed: Annotations, classes: list[str], numbers: dict[str, int]) -> list[str]:
    """The classes, given labels that are all numbers."""
    largest, are_numbers = max(numbers.values(), default=-1), classes == list(map(str, range(len(classes))))
    if largest >= (limit := MAX_CLASSES if are_numbers else len(classes)):
        raise InputError(
            f"{listed.file} has the class number {largest}, and the dataset's run to {limit - 1:,}. Give classes by "
            "name or, if it is no class, name its column otherwise."
        )
    return list(map(str, range(max(largest + 1, len(classes))))) if are_numbers else classes


def _require_same_numbering(listed: Annotations, old: NDArray[np.int32], new: NDArray[np.int32]) -> None:
    """Lists that count classes from 1, or in another order, would shift every label."""
    pairs = set(zip(old[(both := (old >= 0) & (new >= 0))].tolist(), new[both].tolist(), strict=True))
    is_renumbering = len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs}) > 1
    if is_renumbering and 2 * both.sum() > len(old) and any(a != b for a, b in pairs):
        raise InputError(f"{listed.file} numbers the dataset's classes in another way. Give them by name.")


def _relabelled(listed: Annotations, name: str, rows: Rows, lines: Ints) -> tuple[list[str], NDArray[np.int32]]:
    cells, classes = listed.labels[name], list(rows.classes.get(name, []))
    old = rows.labels.get(name, np.full(len(rows), NO_LABEL, np.int32))
    given = class_order(set(cells) - {"", "-1"})
    numbers = {cell: number for cell in given if (number := whole_number(cell)) is not None}
    by_number = len(numbers) == len(given) and (not classes or classes[0] == "0" or not set(given) & set(classes))
    if by_number:
        classes = _by_number(listed, classes, numbers)
    elif 2 * len(strays := numbers.keys() - set(classes)) > len(given):
        raise InputError(f"{listed.file}: {min(set(given) - strays)!r} is no class number, as the other labels are.")
    else:
        is_replaced = ((lines != UNNAMED) | (old == NO_LABEL)).all() and all(cells)
        if is_replaced and not set(map(class_key, given)) & set(map(class_key, classes)):
            classes = []
        spellings, known = {class_key(name): name for name in reversed(classes)}, set(classes)
        names = [cell if cell in known else spellings.setdefault(class_key(cell), cell) for cell in given]
        numbers = dict(zip(given, class_numbers(classes, names), strict=True))
    new = np.array([*map((numbers | {"": _KEPT, "-1": NO_LABEL}).__getitem__, cells), _KEPT], np.int32)[lines]
    if by_number and classes[:1] != ["0"]:
        _require_same_numbering(listed, old, new)
    return classes, np.where(new == _KEPT, old, new)


def annotated(rows: Rows, file: Path, *, only: bool) -> Rows:
    listed = read_annotations(file, rows.labels)
    if not listed.paths:
        raise InputError(f"{file} lists no videos.")
    matches = _distinct(listed, match(listed, rows.videos, rows.ids))
    pairs = paired(rows, matches, only=only)
    parents, lines, spans = pairs[:, 0], pairs[:, 1], pairs[:, 2:]
    rows = rows.divided(parents, spans if (spans[:, 1] != WHOLE).any() else None)

    classes, labels, fields = dict(rows.classes), dict(rows.labels), dict(rows.fields)
    for name in listed.labels:
        classes[name], labels[name] = _relabelled(listed, name, rows, lines)
    for name, values in listed.fields.items():
        fields[name] = objects([*values, AS_STORED])[lines]
        if name in rows.fields:
            fields[name][lines == UNNAMED] = rows.fields[name][lines == UNNAMED]
    splits = texts([*listed.splits, ""])[lines]
    return replace(
        rows, classes=classes, labels=labels, fields=fields, splits=np.where(splits == b"", rows.splits, splits)
    )
