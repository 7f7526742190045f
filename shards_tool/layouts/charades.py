"""Charades: whole videos with several timed actions each, which become fields."""

import re
from pathlib import Path
from typing import Any

from shards_tool.layouts import official
from shards_tool.layouts.official import Layout, Record
from streamvid import InputError
from streamvid.labels import Finder, SplitNames, column_name, field_values, files_by_name, matching_rows, read_cells

_COLUMNS = {"id", "subject", "scene", "script", "actions"}
_ACTION = re.compile(r"c(\d{3}) +(\d+(?:\.\d+)?) +(\d+(?:\.\d+)?)")
_CLASS = re.compile(r"c(\d{3}) +(.+)")


def _is_header(cells: list[str]) -> bool:
    return _COLUMNS.issubset(map(column_name, cells))


def _recognises(path: Path) -> bool:
    is_likely = path.suffix.lower() == ".csv" and "script" in official.head(path).lower()
    return is_likely and read_cells(path, _is_header, rows=0) is not None


def _parts(cell: str) -> list[str]:
    return [part.strip() for part in cell.split(";") if part.strip()]


def _actions(cell: str, place: str, classes: dict[int, str]) -> dict[str, Any]:
    """Times stay as they are, although some official ones run backwards or past the end."""
    numbers, spans = [], []
    for part in _parts(cell):
        if not (match := _ACTION.fullmatch(part)) or (classes and int(match[1]) not in classes):
            raise InputError(f"{place}: expected a known action and its times, as in c092 11.9 21.2, not {part!r}.")
        numbers.append(int(match[1]))
        spans.append([float(match[2]), float(match[3])])
    named = {"action_names": [classes[number] for number in numbers]} if classes else {}
    return {"actions": numbers, "action_seconds": spans, **named}


def _records(path: Path, classes: dict[int, str], names: SplitNames) -> list[Record]:
    table, split = read_cells(path, _is_header), SplitNames.settle([official.split_in_name(path, names)])[0]
    assert table is not None
    places = {name: column for column, name in enumerate(table.names) if name}
    table.rows = [(place, row) for place, row in table.rows if row[places["id"]]]  # A row of units has no id.
    values = {name: field_values(table, column) for name, column in places.items()}
    records = []
    for number, (place, row) in enumerate(table.named_rows(places)):
        fields = {name: column[number] for name, column in values.items()}
        fields |= {name: _parts(row[name]) for name in ("objects", "descriptions") if name in row}
        fields |= {"id": row["id"], "subject": row["subject"], "group": row["subject"] or row["id"]}
        fields |= _actions(row["actions"], place, classes)
        records.append(Record((row["id"],), "", split, fields["group"], fields, place))
    return records


def _read(paths: list[Path], find: Finder, names: SplitNames) -> tuple[list[Record], list[str], list[Path]]:
    found = [path for path in [files_by_name(paths[0].parent).get("charades_v1_classes.txt")] if path]
    rows = (match for path in found for _, match in matching_rows(path, _CLASS.fullmatch, "a code and an action"))
    classes = {int(match[1]): match[2] for match in rows}
    return [record for path in paths for record in _records(path, classes, names)], [], [*paths, *found]


LAYOUT = Layout("charades", re.compile(r"[0-9A-Z]{5}(EGO)?"), _recognises, _read)
