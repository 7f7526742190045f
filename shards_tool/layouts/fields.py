"""The columns of lists that have no role, as the fields of samples."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from shards_tool.layouts.listing import Entry, Listing, examples
from streamvid.labels import Roles, Table, field_name, field_values, is_number, kind_of

# What `pack` stores itself, and what a dataset knows of every video.
TAKEN = ("start", "stop", "group", "short_side", "frames_per_second", "seconds", "frames", "height", "width")
_KINDS = {bool: "flags", int: "numbers", float: "numbers", str: "text", list: "lists", dict: "objects"}
_MAX_NAMED = 50

Clip = tuple[str, tuple[float, float] | None]  # A video, and the seconds to cut out of it.


class Source(NamedTuple):
    table: Table
    roles: Roles
    clips: dict[int, Clip]  # By row number, for the rows that name a video.


def columns_of(table: Table, roles: Roles) -> list[int]:
    """The columns that become fields: all that have a name and no role."""
    return [c for c in range(len(table.header)) if c not in roles.values() and field_name(table, c)]


def _written(table: Table, column: int) -> str:
    if table.has_header:
        return field_name(table, column)
    return "caption" if kind_of(table.cells(column)) == "prose" else "value"


def _names(source: Source, taken: Collection[str]) -> Iterator[tuple[int, str]]:
    """Each field's column and name. One whose own name is in use gets `list_` before it."""
    own = {column: _written(source.table, column) for column in columns_of(source.table, source.roles)}
    used = set(taken)
    for column, name in own.items():
        while name in used or (name != own[column] and name in own.values()):
            name = f"list_{name}"
        used.add(name)
        yield column, name


def _values(parts: list[tuple[Source, int]]) -> dict[Clip, list[Any]]:
    """One field's values in each clip's rows. The cells of all CSV files are read together, to give one type."""
    found, clips, rows = defaultdict(list), list[Clip](), list[tuple[str, list[str]]]()
    for (table, _, named), column in parts:
        if table.records is None:
            clips += named.values()
            rows += [(table.rows[number][0], [table.rows[number][1][column]]) for number in named]
            continue
        values = field_values(table, column)
        for number, clip in named.items():
            found[clip].append(values[number])
    (first, _, _), column = parts[0]
    together = Table(first.path, [first.header[column]], rows, separator=first.separator)
    for clip, value in zip(clips, field_values(together, 0), strict=True):
        found[clip].append(value)
    return {clip: values for clip, values in found.items() if any(value is not None for value in values)}


def _differ(values: list[Any]) -> bool:
    given = [value for value in values if value is not None]
    return any(value != given[0] for value in given[1:])


def _kind(values: Collection[Any]) -> str:
    """What a field holds, so that a stray cell which turns numbers into text is seen."""
    kinds = " and ".join(sorted({_KINDS[type(value)] for value in values})) or "empty"
    words = [value for value in values if not (isinstance(value, str) and is_number(value))] if kinds == "text" else []
    return f"text, since {words[0][:40]!r} is no number" if 0 < 2 * len(words) < len(values) else kinds


def _with(entry: Entry, fields: dict[str, dict[Clip, Any]]) -> Entry:
    """What is said of a whole video holds for its cuts, unless they have a value of their own."""
    found = ((name, of.get((entry.file, entry.span), of.get((entry.file, None)))) for name, of in fields.items())
    metadata = {**entry.sample.metadata, **dict(found)}
    return dataclasses.replace(entry, sample=dataclasses.replace(entry.sample, metadata=metadata))


def add(listing: Listing, sources: list[Source]) -> Listing:
    """Give the entries their fields. Where any clip's rows differ in a field, all get a list with a value a row."""
    taken = {*TAKEN, *listing.classes, *(name for entry in listing.entries for name in entry.sample.metadata)}
    parts = defaultdict[str, list[tuple[Source, int]]](list)
    for source in sources:
        for column, name in _names(source, taken):
            parts[name].append((source, column))
    if not parts:
        return listing
    fields, remarks = dict[str, dict[Clip, Any]](), defaultdict[str, list[str]](list)
    for name, own in parts.items():
        fields[name] = values = _values(own)
        if (written := _written(own[0][0].table, own[0][1])) != name:
            remarks[name].append(f"renamed, since {written} is taken")
        if any(map(_differ, values.values())):
            remarks[name].append("a list, from several rows")
        else:
            fields[name] = {clip: next(v for v in given if v is not None) for clip, given in values.items()}
            remarks[name].insert(0, _kind(fields[name].values()))
    entries = [_with(entry, fields) for entry in listing.entries]
    for name in fields:
        if lacking := sum(entry.sample.metadata[name] is None for entry in entries):
            remarks[name].append(f"missing in {lacking:,}")
    shown = [f"{name} ({'; '.join(remarks[name])})" for name in fields]
    files = dict.fromkeys(str(source.table.path) for own in parts.values() for source, _ in own)
    note = f"Fields from {examples(list(files))}: {examples(shown, _MAX_NAMED)}."
    return dataclasses.replace(listing, entries=entries, notes=[*listing.notes, note])
