"""Applying a list to a table of rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamvid.data.lists import Annotations, read_annotations
from streamvid.data.matching import Matches, match
from streamvid.data.rows import AS_STORED, WHOLE, Rows, class_numbers, require_few_enough
from streamvid.data.values import objects
from streamvid.data.videos import Ints
from streamvid.errors import InputError
from streamvid.labels import MAX_CLASSES, class_key, class_order, whole_number
from streamvid.shards.index import NO_LABEL, texts

_UNNAMED = -1  # In place of a line, for a row that the list leaves alone.
_KEPT = -2  # In place of a class number.


def _distinct(listed: Annotations, matches: Matches) -> Matches:
    """Without rows that only repeat another. Rows about the same frames must agree on labels and split."""
    keep = np.ones(len(matches.ids), bool)
    repeated = np.flatnonzero(np.bincount(matches.ids)[matches.ids] > 1)
    said: dict[tuple[object, ...], tuple[int, str]] = {}
    seen = set()
    for place, line, video, span in zip(repeated, *(column[repeated].tolist() for column in matches), strict=True):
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
    return Matches(*(column[keep] for column in matches))


def _crossed(rows: Rows, matches: Matches) -> tuple[Ints, Ints, Ints]:
    """(row, line, span) for each of a row's matches that shares frames with it, or for only those that equal it."""
    first, last = (matches.ids.searchsorted(rows.ids, side) for side in ("left", "right"))
    require_few_enough((counts := last - first).sum())
    parents = np.repeat(np.arange(len(rows)), counts)
    places = np.arange(len(parents)) - (counts.cumsum() - counts - first)[parents]
    endless = np.iinfo(np.int64).max
    ours, theirs = (np.where(s == WHOLE, endless, s) for s in (rows.spans_or_whole()[parents], matches.spans[places]))
    spans = np.column_stack([np.maximum(ours[:, 0], theirs[:, 0]), np.minimum(ours[:, 1], theirs[:, 1])])
    is_equal = (ours == theirs).all(1) & (ours[:, 1] != endless)
    has_equal = np.bincount(parents, is_equal, len(rows)) > 0
    keep = np.where(has_equal[parents], is_equal, spans[:, 0] < spans[:, 1])
    return parents[keep], matches.lines[places[keep]], np.where(spans == endless, WHOLE, spans)[keep]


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
    else:
        is_replaced = ((lines != _UNNAMED) | (old == NO_LABEL)).all() and all(cells)
        if is_replaced and not set(map(class_key, given)) & set(map(class_key, classes)):
            classes = []
        spellings: dict[str, str] = {}
        known = set(classes)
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
    parents, lines, spans = _crossed(rows, matches)
    if not only:
        unnamed = np.flatnonzero(~np.isin(rows.ids, matches.ids))
        order = np.argsort(parents := np.append(parents, unnamed), kind="stable")
        parents, lines = parents[order], np.append(lines, np.full(len(unnamed), _UNNAMED))[order]
        spans = np.concatenate([spans, rows.spans_or_whole()[unnamed]])[order]
    rows = rows.divided(parents, spans if (spans[:, 1] != WHOLE).any() else None)

    classes, labels, fields = dict(rows.classes), dict(rows.labels), dict(rows.fields)
    for name in listed.labels:
        classes[name], labels[name] = _relabelled(listed, name, rows, lines)
    for name, values in listed.fields.items():
        fields[name] = objects([*values, AS_STORED])[lines]
        if name in rows.fields:
            fields[name][lines == _UNNAMED] = rows.fields[name][lines == _UNNAMED]
    splits = texts([*listed.splits, ""])[lines]
    return replace(
        rows, classes=classes, labels=labels, fields=fields, splits=np.where(splits == b"", rows.splits, splits)
    )
