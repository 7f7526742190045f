"""Reading the list that `Dataset.annotate` is given."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamvid.errors import InputError, InputFileError
from streamvid.labels import (
    JSON_LINES,
    SplitNames,
    Table,
    column_name,
    field_name,
    field_values,
    is_missing,
    is_number,
    is_of_a_clip,
    is_video,
    parse_span,
    path_rows,
    read_cells,
    read_json_lines,
    read_text,
    ticks_in_name,
    time_columns,
    whole_number,
)

_PATH = ("path", "video_path", "file_path", "filepath", "video", "file", "filename", "file_name", "source")
_LABEL = ("label", "class", "class_name", "category")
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


def _splits(table: Table, used: set[int | None]) -> list[str]:
    """From the column named so, or else from one that holds nothing but names of splits."""
    names = SplitNames()

    def holds_splits(column: int) -> bool:
        cells = table.values(column)
        return bool(cells) and all(map(names.exactly, cells[:1])) and all(map(names.exactly, set(cells)))

    if (column := table.place_of(["split"])) is None:
        column = next((c for c in range(len(table.header)) if c not in used and holds_splits(c)), None)
    if column is None:
        return [""] * len(table.rows)
    used.add(column)
    cells = [cell for cell in set(table.cells(column)) if not is_missing(cell)]
    meant = SplitNames.settle([names.exactly(cell) or cell.lower() for cell in cells])
    splits = dict(zip(cells, meant, strict=True))
    return [splits.get(cell, "") for cell in table.cells(column)]


def _holds_classes(cells: list[str]) -> bool:
    """Fractions and lists are targets of another kind, and so are fields."""
    kinds = set(cells) - {"", "-1"}
    return not any(cell[0] in "[{" or (is_number(cell) and whole_number(cell) is None) for cell in kinds)


def _labels(cells: list[str]) -> list[str]:
    """Among numbers, a word such as NA is no class."""
    missing = set(filter(is_missing, kinds := set(cells)))
    return ["" if cell in missing else cell for cell in cells] if all(map(is_number, kinds - missing)) else cells


def read_annotations(file: Path, labels: Collection[str]) -> Annotations:
    """`labels` are the names of the dataset's own."""
    table = _table(file)
    if (path := table.place_of(_PATH)) is None:
        raise InputError(f"{file} has no column named path. Its columns: {', '.join(table.header)}.")
    columns = {name: table.place_of([column_name(name)]) for name in labels} | {"class": table.place_of(_LABEL)}
    labelled = {name: c for name, c in columns.items() if c is not None and _holds_classes(table.cells(c))}
    used: set[int | None] = {path, *labelled.values()}
    seconds, splits = _seconds(table, used), _splits(table, used)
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
