"""A list's other columns as fields: numbers, flags, lists and text, with None for what is missing."""

import ast
import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamvid.errors import InputError
from streamvid.labels.text import Table, read_text

JSON_LINES = (".jsonl", ".ndjson")
_MAX_ABSENT = 10**6  # Keys that lines lack, unless a hundredth of all are given.
# Among numbers, flags and lists.
_MISSING = frozenset(("", "na", "n/a", "nan", "<na>", "null", "none", "#n/a"))
_ERROR_VALUE = re.compile(r"#(N/[A-Z]+|NV|[^a-z\s]+[!?]|##+)|Err:\d+")
_PLAIN_SIGNS = {0x2212: ord("-")} | {0xFF00 + code: 0x20 + code for code in range(11, 26)}  # And full-width digits.
_FLAGS = {"true": True, "false": False}
# A leading zero, or more digits than a number holds, marks an id.
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
_NUMBER = re.compile(
    r"[-+]?(?:(?:(?:0|[1-9]\d{0,17})?[.,]\d+|(?:0|[1-9]\d{0,17})\.?)(?:e[-+]?\d{1,3})?|inf)", re.IGNORECASE | re.ASCII
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))


def is_error_value(cell: str) -> bool:
    """Whether a cell is what a spreadsheet shows for a failed formula, as `#N/A` and `#REF!` are."""
    return _ERROR_VALUE.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or, as programs write among numbers, says that it is."""
    return cell.lower() in _MISSING or is_error_value(cell.upper())


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} is no number, text, list, dict or array")
    return value.tolist()


def plain_json(value: object) -> Any:
    """A copy in JSON's types: arrays and tensors become lists and numbers, and NaN None. TypeError if it has none."""
    return _DECODER.decode(json.dumps(value, default=_as_list))


def _nested(cell: str) -> Any:
    """A list or dict, written as JSON or as pandas writes it."""
    with contextlib.suppress(ValueError):
        return _DECODER.decode(cell)
    return plain_json(ast.literal_eval(cell))


def _numbers(cells: Sequence[str], place: str, separator: str) -> list[Any] | None:
    cells = [cell if cell.isascii() else cell.translate(_PLAIN_SIGNS) for cell in cells]
    if all(map(_WHOLE.fullmatch, cells)):
        return list(map(int, cells))
    if not all(map(_NUMBER.fullmatch, cells)):
        return None
    with_comma = [cell for cell in cells if "," in cell]
    if with_comma and (all(map(_GROUPED.fullmatch, with_comma)) or any("." in cell for cell in cells)):
        raise InputError(
            f"{place}: the comma in {with_comma[0]} could mark thousands or decimals. Use a point, or no mark."
        )
    if separator == ";" and (with_point := [c for c in cells if "." in c]) and all(map(_GROUPED.fullmatch, with_point)):
        raise InputError(
            f"{place}: the point in {with_point[0]} could mark thousands or decimals. "
            "Write thousands with no mark, or save the list with commas between its cells."
        )
    if with_comma and separator == ",":
        raise InputError(
            f"{place}: the comma in {with_comma[0]} could mark decimals or separate values. "
            f"Use a point, or write a list as [{with_comma[0]}]."
        )
    return [float(cell.replace(",", ".")) for cell in cells]


def _parsed(cells: Sequence[str], place: str, separator: str) -> list[Any] | None:
    if all(cell.lower() in _FLAGS for cell in cells):
        return [_FLAGS[cell.lower()] for cell in cells]
    if not all(cell[0] + cell[-1] in ("[]", "{}") for cell in cells):
        return _numbers(cells, place, separator)
    try:
        return list(map(_nested, cells))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def field_values(table: Table, column: int) -> list[Any]:
    """A column's values. In a CSV file they are numbers, flags or JSON lists only if all that are given are."""
    if table.records is not None:
        return [record.get(table.header[column]) for record in table.records]
    cells = table.cells(column)
    given = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    parsed = _parsed(given, f"{table.path}, column {table.header[column]}", table.separator) if given else None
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
            record = _DECODER.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number}: expected a whole JSON object on each line, not {line[:80]!r}.")
        places.append(f"{path}, line {number}")
        records.append(record)
    if not any(records):
        raise InputError(f"{path} lists no videos.")
    header = list(dict.fromkeys(key for record in records for key in record))
    if len(header) * len(records) > _MAX_ABSENT + 100 * sum(map(len, records)):
        raise InputError(f"{path} has {len(header):,} different keys. Give each line a path and a few fields.")
    rows = [
        (place, [_as_cell(record.get(key)) for key in header]) for place, record in zip(places, records, strict=True)
    ]
    return Table(path, header, rows, records=records)
