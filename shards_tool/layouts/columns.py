"""Which column of a list holds what: by the user's word, by its name, or by its cells."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from shards_tool.choices import Choices
from shards_tool.layouts import fields, list_splits, list_times
from shards_tool.layouts.kinds import MANY_ROWS, is_content, is_text
from streamvid import InputError
from streamvid.labels import (
    COLUMN_NAMES,
    JSON_LINES,
    Finder,
    Roles,
    Table,
    column_name,
    could_hold_labels,
    is_number,
    is_video,
    kind_of,
    names_a_measure,
    path_rows,
    read_cells,
    read_json_lines,
)


def read_list(path: Path, find: Finder, choices: Choices) -> Table:
    """A list with or without a header. Without one, the first column is `path` and the others are numbered."""
    if path.suffix.lower() in (*JSON_LINES, ".json"):
        return read_json_lines(path)
    asked = {
        role: [column_name(name) for name in names if name and not name.isdecimal()]
        for role, names in choices.columns.items()
    }
    known = set(itertools.chain(*COLUMN_NAMES.values(), *asked.values()))

    def header_with(wanted: set[str]) -> Callable[[list[str]], bool]:
        def fits(cells: list[str]) -> bool:
            others = [cell for cell in cells if column_name(cell) not in known]
            return (
                len(others) < len(cells)
                and bool(wanted.intersection(map(column_name, cells)))
                and not any(is_video(cell) or (find.knows(cell) and not cell.isdecimal()) for cell in others)
            )

        return fits

    for wanted in {*COLUMN_NAMES["path"], *asked.get("path", ())}, known:
        if table := read_cells(path, header_with(wanted)):
            return table
    return _with_unknown_header(path, find) or _without_header(path, find, choices)


def _with_unknown_header(path: Path, find: Finder) -> Table | None:
    """A header in any words: a row without numbers, above the first that names a video."""
    table = read_cells(
        path,
        lambda cells: sum(map(bool, cells)) > 1 and not any(map(is_number, cells)),
        is_data=lambda cells: any(is_video(cell) or find.knows(cell) for cell in cells),
        rows=0,
    )
    if table is None:
        return None
    try:
        table = read_cells(path, table.header.__eq__)
    except InputError:  # It was a title.
        return None
    naming = [c for c in range(len(table.header)) if any(map(find.knows, table.cells(c)))] if table else []
    # In rows of a path and a label, the columns need no names.
    return table if table and naming and (len(table.header) > 2 or naming[0] or is_content(table, 1)) else None


def _without_header(path: Path, find: Finder, choices: Choices) -> Table:
    rows = [(place, [video, *cells]) for place, video, cells in path_rows(path, find.knows)]
    numbers = [(place, [video, *" ".join(cells).split()]) for place, (video, *cells) in rows]
    if rows and all(len(row) == 3 and row[1].isdecimal() and row[2].isdecimal() for _, row in numbers):
        named = (video for _, row in rows for video in find(row[0], path.parent))
        if (video := next(named, None)) and (find.folder / video).is_dir():  # TSN's lists of folders of frames.
            return Table(path, ["path", "frame_count", "label"], numbers)
    if all(len(row) == 2 and " " in row[1] for _, row in rows):  # As in `a.mp4 run test`.
        last_words = {choices.names.exactly(row[1].split()[-1]) for _, row in rows}
        if None not in last_words:
            rows = [(place, [row[0], *row[1].rsplit(None, 1)]) for place, row in rows]
    for place, row in rows:
        if len(row) > 3 or (len(row) > 1 and re.fullmatch(r"\d+(\s+\S+)+", row[1])):
            raise InputError(f"{place}: several values follow the path. Add a header row, such as path,label,split.")
    width = max((len(row) for _, row in rows), default=1)
    padded = [(place, row + [""] * (width - len(row))) for place, row in rows]
    return Table(path, ["path", "2", "3"][:width], padded, has_header=False)


def refuse_ids(table: Table, find: Finder) -> None:
    """A column that names most videos in part, as Kinetics' `youtube_id` does, is not matched unasked."""
    for column in range(len(table.header)):
        found = {cell: video for cell in set(table.cells(column)) if (video := find.by_id(cell))}
        if 2 * len(found) > min(len(find.videos), len(table.rows)):
            cell, is_timed = min(found), any("start" in name for name in table.names)
            raise InputError(
                f"{table.path} names no video exactly, but {found[cell]} could be the {table.header[column]} {cell}. "
                f"If so, pass {table.option(path=column)}"
                + (" start=none. Leave out start=none if the videos are not yet cut." if is_timed else ".")
            )


def _path_column(table: Table, free: list[int], find: Finder) -> int:
    """The column that names the most videos."""
    counts = Counter({column: sum(map(find.knows, set(table.cells(column)))) for column in free})
    best = counts.most_common(2)
    if not best or not best[0][1] or (len(best) == 2 and best[0][1] == best[1][1]):
        raise InputError(f"{table.path}: it is unclear which column names the videos. Pass --column path=NAME.")
    return best[0][0]


def names_videos(table: Table, columns: Iterable[int], find: Finder) -> bool:
    """Whether a column names more than a stray video, as a column of numbers might."""
    least = min(len(find.videos), len(table.rows), 2)
    return any(sum(map(find.knows, table.cells(column))) >= least for column in columns)


def _is_no_label(table: Table, column: int) -> bool:
    """A `label` that holds captions is refused."""
    if not could_hold_labels(table.names[column] if table.has_header else table.path.stem, table.cells(column)):
        return True
    if len(table.rows) >= MANY_ROWS and kind_of(table.cells(column)) == "prose":
        remedy = f"Pass {table.option(field=column)} if so, or {table.option(label=column)} if they are classes"
        raise table.unclear(column, "captions", remedy)
    return False


def choose(table: Table, find: Finder, choices: Choices, *, has_labels: bool) -> Roles:
    """The roles of a list's columns. `has_labels` says that folders or another list give labels too."""
    settled = table.settled(choices.columns)
    roles = {role: column for role, column in settled.items() if column is not None}
    if "path" not in roles and not names_videos(table, range(len(table.header)), find):
        refuse_ids(table, find)
    elif "path" in roles and not names_videos(table, [roles["path"]], find):
        for _, row in table.rows:
            row[roles["path"]] = find.by_id(row[roles["path"]]) or row[roles["path"]]
    whole = any(settled.get(role, 0) is None for role in ("start", "end"))
    plain = {column for name in choices.fields if (column := table.asked_for(name)) is not None}
    taken = {table.names[column] for column in (*roles.values(), *plain)}
    plain |= {column for column in range(len(table.header)) if is_text(table, column)}
    for role, names in COLUMN_NAMES.items():
        if role in settled or (whole and role in ("start", "end")):
            continue
        if role in ("label", "group") and "split" not in settled:  # A `tag` may hold train and test.
            taken |= {
                name
                for c, name in enumerate(table.names)
                if name in names and list_splits.has_two_splits(table, c, choices)
            }
        while (column := table.place_of([name for name in names if name not in taken])) is not None:
            if role != "label" or not _is_no_label(table, column):
                roles[role] = column
                break
            taken.add(table.names[column])

    def free() -> list[int]:
        return [c for c, name in enumerate(table.names) if name and c not in roles.values() and c not in plain]

    unnamed = [column for column, name in enumerate(table.names) if not name and column not in roles.values()]
    if "path" not in roles:
        roles["path"] = _path_column(table, sorted({*free(), *plain}), find)
    if "split" not in roles and "split" not in settled:
        if table.has_header:
            column = list_splits.split_column(table, free() + unnamed, choices.names)
        else:  # The splits follow the labels, unless the second column plainly holds them.
            sure = [column for column in free() if list_splits.holds_splits(table, column, choices.names)]
            column = next(iter(sure[::-1] + free()[1:]), None)
        roles |= {} if column is None else {"split": column}
    if table.has_header and not whole:
        list_times.add_roles(table, free(), roles, find, choices)
    if "label" not in roles and "label" not in settled:
        if not table.has_header:
            return roles | {"label": free()[0]} if free() and not _is_no_label(table, free()[0]) else roles
        if not any(is_content(table, column) for column in fields.columns_of(table, roles)):
            _refuse_unnamed_labels(table, free(), has_labels=has_labels)
    return roles


def _refuse_unnamed_labels(table: Table, free: list[int], *, has_labels: bool) -> None:
    """In a list with no captions or scores to explain it, another column may be what it was written for."""

    def could_be(column: int) -> bool:
        if MANY_ROWS <= len(table.rows) == len(set(table.cells(column))):
            return False
        if names_a_measure(table.header[column]) or (has_labels and len(set(table.cells(column))) == 1):
            return False
        return kind_of(table.cells(column)) in (("classes",) if has_labels else ("classes", "counts"))

    if found := list(filter(could_be, free)):
        others = f" So could {', '.join(table.header[column] for column in found[1:])}." if found[1:] else ""
        raise InputError(
            f"{table.path}: no column is named label. If {table.header[found[0]]} holds the labels, "
            f"pass {table.option(label=found[0])}; if splits, {table.option(split=found[0])}; "
            f"if a field, {table.option(field=found[0])}; if there are no labels, --column label=none.{others}"
        )


def report(table: Table, roles: Roles, *, keeps_fields: bool = True) -> list[str]:
    """A line that says which columns were used for what, and which were not."""
    if not table.has_header and len(roles) == len(table.header):
        return []
    used = ", ".join(
        role + (f"={table.header[c] or c + 1}" if table.names[c] != role else "") for role, c in roles.items()
    )
    kept = {*roles.values(), *(fields.columns_of(table, roles) if keeps_fields else ())}
    unused = [
        title or f"column {column + 1}"
        for column, title in enumerate(table.header)
        if column not in kept and (title or table.values(column))
    ]
    return [f"Columns of {table.path}: {used}." + (f" Not used: {', '.join(unused)}." if unused else "")]
