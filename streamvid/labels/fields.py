"""A list's other columns as fields: numbers, flags, lists and text, with None for what is missing."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamvid.errors import InputError
from streamvid.labels.text import Table, read_text

JSON_LINES = (".jsonl", ".ndjson")
_MAX_KEYS = 4096
_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none"))  # Among numbers, flags and lists.
_FLAGS = {"true": True, "false": False}
# A leading zero, or more digits than a number holds, marks an id.
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_NUMBER = re.compile(
    r"[-+]?(?:(?:0|[1-9]\d{0,17})?[.,]\d+|(?:0|[1-9]\d{0,17})\.?|inf)(?:e[-+]?\d{1,3})?", re.IGNORECASE
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def _numbers(cells: Sequence[str], place: str) -> list[Any] | None:
    if all(map(_WHOLE.fullmatch, cells)):
        return list(map(int, cells))
    if not all(map(_NUMBER.fullmatch, cells)):
        return None
    with_comma = [cell for cell in cells if "," in cell]
    if with_comma and (all(map(_GROUPED.fullmatch, with_comma)) or any("." in cell for cell in cells)):
        raise InputError(
            f"{place}: the comma in {with_comma[0]} could mark thousands or decimals. Use a point, or no mark."
        )
    return [float(cell.replace(",", ".")) for cell in cells]


def _parsed(cells: Sequence[str], place: str) -> list[Any] | None:
    if all(cell.lower() in _FLAGS for cell in cells):
        return [_FLAGS[cell.lower()] for cell in cells]
    if not all(cell[0] + cell[-1] in ("[]", "{}") for cell in cells):
        return _numbers(cells, place)
    try:
        return list(map(json.loads, cells))
    except (ValueError, RecursionError):
        return None


def field_values(table: Table, column: int) -> list[Any]:
    """A column's values. In a CSV file they are numbers, flags or JSON lists only if all that are given are."""
    if table.records is not None:
        return [record.get(table.header[column]) for record in table.records]
    cells = table.cells(column)
    given = [cell for cell in dict.fromkeys(cells) if cell.lower() not in _MISSING]
    parsed = _parsed(given, f"{table.path}, column {table.header[column]}") if given else None
    if parsed is None:
        return [cell or None for cell in cells]
    return list(map(dict(zip(given, parsed, strict=True)).get, cells))


def field_name(table: Table, column: int) -> str:
    """A key of JSON as it is. A CSV column's name in lower case, with _ between its words."""
    return table.header[column] if table.records is not None else table.names[column]


def _as_cell(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def read_json_lines(path: Path) -> Table:
    """A file with a JSON object on each line, as a table whose header has all keys."""
    places, records = [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number}: expected one JSON object, not {line[:80]!r}.")
        places.append(f"{path}, line {number}")
        records.append(record)
    header = list(dict.fromkeys(key for record in records for key in record))
    if len(header) > _MAX_KEYS:
        raise InputError(f"{path} has {len(header):,} different keys. Give each line a path and a few fields.")
    rows = [
        (place, [_as_cell(record.get(key)) for key in header]) for place, record in zip(places, records, strict=True)
    ]
    return Table(path, header, rows, records=records)
