"""Reading the list that `Dataset.annotate` is given."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamvid.errors import InputError, InputFileError
from streamvid.labels import (
    COLUMN_NAMES,
    JSON_LINES,
    SplitNames,
    Table,
    column_name,
    could_hold_labels,
    field_name,
    field_values,
    is_error_value,
    is_missing,
    is_number,
    is_of_a_clip,
    is_video,
    kind_of,
    mistyped_split,
    parse_span,
    path_rows,
    read_cells,
    read_json_lines,
    read_text,
    says_label,
    ticks_in_name,
    time_columns,
    whole_number,
)

_PATH = (*COLUMN_NAMES["path"], "source")
_FACTS = ("seconds", "frames", "height", "width")  # What a dataset knows of every video.


@dataclass
class Annotations:
    """Each list has one entry for each row. An empty label or split says nothing."""

    file: Path
    places: list[str]
    paths: list[str]
    seconds: list[tuple[float, float] | None]
    splits: list[str]
    labels: dict[str, list[str]]
    fields: dict[str, list[Any]]


def _names_paths(cells: list[str]) -> bool:
    return any(column_name(cell) in _PATH for cell in cells)


def _without_header(file: Path) -> Table:
    """Rows of a path and perhaps a label."""
    rows = [(place, [path, *rest]) for place, path, rest in path_rows(file)]
    width = max((len(cells) for _, cells in rows), default=0)
    if not 1 <= width <= 2:
        raise InputError(f"{file} needs a header with a column named path, and a row for each video.")
    for place, cells in rows:
        if len(parts := cells[-1].split()) > 1 and all(map(is_number, parts)):
            raise InputError(
                f"{place}: which of {cells[-1]!r} is the label? Give the list a header, such as path,label."
            )
    return Table(file, ["path", "label"][:width], [(place, [*cells, ""][:width]) for place, cells in rows])


def _table(file: Path) -> Table:
    if not file.is_file():
        raise InputFileError(f"There is no file {file}.")
    if file.suffix.lower() in JSON_LINES or read_text(file).lstrip().startswith("{"):
        return read_json_lines(file)
    return read_cells(file, _names_paths, is_data=lambda cells: any(map(is_video, cells))) or _without_header(file)


def _time_column(table: Table, free: list[int], role: str) -> int | None:
    """The column that is plainly this time of a clip, in seconds or milliseconds."""
    named = time_columns(table, free, role) or [column for column in free if table.names[column] == role]
    plain = [c for c in named if is_of_a_clip(table.header[c]) and ticks_in_name(table.header[c])]
    if len(plain) > 1:
        raise InputError(
            f"{table.path}: both {table.header[plain[0]]} and {table.header[plain[1]]} are times. Keep one."
        )
    return plain[0] if plain else None


def _refuse_unclear_times(table: Table, free: list[int]) -> None:
    """As fields, they would give a whole video what is said of a part. Whole numbers such as `start_year` are none."""
    starts, ends = (time_columns(table, free, role) for role in ("start", "end"))
    for start, end in zip(starts, ends, strict=False):
        if is_of_a_clip(table.header[start]) or any(whole_number(cell) is None for cell in table.values(start)):
            remedy = "For spans, name them start and end, and give seconds. For fields, leave those words out"
            raise table.unclear(start, f"the start of a span, and {table.header[end]} its end", remedy)


def _seconds(table: Table, used: set[int | None]) -> list[tuple[float, float] | None]:
    free = [column for column in range(len(table.header)) if column not in used]
    start, end = (_time_column(table, free, role) for role in ("start", "end"))
    if start is None and (end is None or "offset" in table.names[end]):
        _refuse_unclear_times(table, free)
        return [None] * len(table.rows)
    stop = _time_column(table, free, "duration") if end is None else end
    if start is None or stop is None:
        raise InputError(f"{table.path}: a span needs the columns start and end, in seconds, and it has only one.")
    used |= {start, stop}
    ticks = [ticks_in_name(table.header[column]) or 1 for column in (start, stop)]
    times = ((place, cells[start], cells[stop]) for place, cells in table.rows)
    return [
        None if is_missing(a) and is_missing(b) else parse_span(a, b, place, ticks=ticks, is_duration=end is None)
        for place, a, b in times
    ]


def _holds_splits(cells: list[str]) -> bool:
    names, given = SplitNames(), set(cells) - {""}
    return bool(given) and all(map(names.exactly, given))


def _check_new_splits(table: Table, column: int, new: set[str]) -> None:
    """A list may make splits of any name, but not by a slip."""
    for name in sorted(new):
        if meant := mistyped_split(name):
            place = next(place for place, cells in table.rows if cells[column].lower() == name)
            raise InputError(
                f"{place}: the split {name!r} looks like {meant!r} mistyped. Mend it, or choose another name."
            )
    if new:
        message = "%s makes splits that are not train, val or test: %s."
        logging.getLogger("streamvid").warning(message, table.path, ", ".join(map(repr, sorted(new)[:10])))


def _splits(table: Table, used: set[int | None], known: Collection[str]) -> list[str]:
    """From the column named so, or else from one that holds nothing but names of splits."""
    names = SplitNames()
    if (column := table.place_of(["split"])) is None:
        column = next((c for c in range(len(table.header)) if c not in used and _holds_splits(table.cells(c))), None)
    if column is None:
        return [""] * len(table.rows)
    used.add(column)
    cells = [cell for cell in set(table.cells(column)) if not is_missing(cell)]
    meant = SplitNames.settle([names.exactly(cell) or cell.lower() for cell in cells])
    _check_new_splits(table, column, set(meant) - {"train", "val", "test", *known})
    splits = dict(zip(cells, meant, strict=True))
    return [splits.get(cell, "") for cell in table.cells(column)]


def _holds_classes(cells: list[str]) -> bool:
    """Fractions and lists are targets of another kind, and so are fields."""
    kinds = set(cells) - {"", "-1"}
    return not any(cell[0] in "[{" or (is_number(cell) and whole_number(cell) is None) for cell in kinds)


def _class_column(table: Table, labels: Collection[str]) -> int | None:
    """As `pack` chooses it. A name such as `action` may be a field's, and so replaces no label."""
    for name in COLUMN_NAMES["label"]:
        if (column := table.place_of([name])) is not None and _holds_classes(cells := table.cells(column)):
            is_free = not labels and kind_of(cells) == "classes" and not _holds_splits(cells)
            if could_hold_labels(name, cells) if says_label(name) else is_free:
                return column
    return None


def _labels(cells: list[str]) -> list[str]:
    """A failed formula is no label. Among numbers, a word such as NA is no class."""
    missing = set(filter(is_missing, kinds := set(cells)))
    meant = dict.fromkeys(missing if all(map(is_number, kinds - missing)) else (), "")
    meant |= dict.fromkeys(filter(is_error_value, missing), "-1")
    return [meant.get(cell, cell) for cell in cells]


def _clear_totals(table: Table, column: int, is_known: Callable[[str], bool]) -> None:
    """Empty the rows that are about no video at all. Those about another dataset's still count for the classes."""
    paths = table.cells(column)
    have_endings = any(map(is_video, paths))
    for number, (path, (_, cells)) in enumerate(zip(paths, table.rows, strict=True), 1):
        is_odd = not is_video(path) if have_endings else not path or (number == len(paths) and path.isalpha())
        if is_odd and not is_known(path):
            cells[:] = [path if place == column else "" for place in range(len(cells))]


def read_annotations(
    file: Path, labels: Collection[str], split_names: Collection[str], is_known: Callable[[str], bool]
) -> Annotations:
    """`labels` and `split_names` are the dataset's own. `is_known` says whether a path could be its video."""
    table = _table(file)
    if (path := table.place_of(_PATH)) is None:
        raise InputError(f"{file} has no column named path. Its columns: {', '.join(table.header)}.")
    _clear_totals(table, path, is_known)
    columns = {name: table.place_of([column_name(name)]) for name in labels} | {"class": _class_column(table, labels)}
    labelled = {name: c for name, c in columns.items() if c is not None and _holds_classes(table.cells(c))}
    used: set[int | None] = {path, *labelled.values()}
    seconds, splits = _seconds(table, used), _splits(table, used, split_names)
    used -= {c for name, c in labelled.items() if table.names[c] not in ("label", column_name(name))}  # Fields too.
    free = [column for column in range(len(table.header)) if column not in used and field_name(table, column)]
    names = [f"list_{name}" if (name := field_name(table, column)) in _FACTS else name for column in free]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{file}: two columns are named {name}.")
    return Annotations(
        file,
        [place for place, _ in table.rows],
        table.cells(path),
        seconds,
        splits,
        {name: _labels(table.cells(column)) for name, column in labelled.items()},
        {name: field_values(table, column) for name, column in zip(names, free, strict=True)},
    )
