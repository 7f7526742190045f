"""Which column of a list holds what: by the user's word, by its name, or by its cells."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from shards_tool.choices import Choices
from shards_tool.layouts import list_splits, list_times, text
from shards_tool.layouts.finder import Finder
from shards_tool.layouts.text import Roles, Table, names_a_measure
from streamvid import InputError
from streamvid.folder import is_video

NAMES = {
    role: names.split()
    for role, names in {
        "path": "path video_path file_path filepath file filename file_name video video_name clip",
        "label": "label class class_name label_name category action tag target labels class_id",
        "split": "split subset set partition",
        "group": "group group_id group_name",
        "start": "start",
        "end": "end stop",
    }.items()
}


def read_list(path: Path, find: Finder, choices: Choices) -> Table:
    """A list with or without a header. Without one, the first column is `path` and the others are numbered."""
    asked = {role: [text.column_name(name)] for role, name in choices.columns.items() if name and not name.isdecimal()}
    known = set(itertools.chain(*NAMES.values(), *asked.values()))

    def header_with(wanted: set[str]) -> Callable[[list[str]], bool]:
        def fits(cells: list[str]) -> bool:
            others = [cell for cell in cells if text.column_name(cell) not in known]
            return (
                len(others) < len(cells)
                and bool(wanted.intersection(map(text.column_name, cells)))
                and not any(is_video(cell) or (find.knows(cell) and not cell.isdecimal()) for cell in others)
            )

        return fits

    for wanted in {*NAMES["path"], *asked.get("path", ())}, known:
        if table := text.read_cells(path, header_with(wanted)):
            return table
    rows = [(place, [video, *cells]) for place, video, cells in text.path_rows(path, find.knows)]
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


def _path_column(table: Table, free: list[int], find: Finder) -> int:
    """The column that names the most videos."""
    counts = Counter({column: sum(map(find.knows, set(table.cells(column)))) for column in free})
    best = counts.most_common(2)
    if not best or not best[0][1] or (len(best) == 2 and best[0][1] == best[1][1]):
        raise InputError(f"{table.path}: it is unclear which column names the videos. Pass --column path=NAME.")
    return best[0][0]


def kind_of(cells: list[str]) -> str:
    """What a column's cells look like: "classes", "counts" (whole numbers that do not start at 0 or 1) or "other"."""
    distinct = set(cells) - {"", "-1"}
    if distinct and all(text.whole_number(cell) is not None for cell in distinct):
        numbers = {text.whole_number(cell) or 0 for cell in distinct}
        return "classes" if min(numbers) <= 1 and max(numbers) <= 3 * len(numbers) else "counts"
    numeric = sum(text.is_number(cell) or text.seconds(cell) is not None for cell in distinct)
    if not distinct or 2 * numeric > len(distinct):
        return "other"
    is_prose = statistics.median(len(cell.split()) for cell in distinct) > 3
    return "other" if is_prose and 2 * len(distinct) > len(cells) else "classes"


def choose(table: Table, find: Finder, choices: Choices, *, has_labels: bool) -> Roles:
    """The roles of a list's columns. `has_labels` says that folders or another list give labels too."""
    roles = {}
    for role, name in choices.columns.items():
        if name and (column := table.asked_for(name)) is not None:
            roles[role] = column
    whole = any(choices.columns.get(role, "") is None for role in ("start", "end"))
    taken = {table.names[column] for column in roles.values()}
    for role, names in NAMES.items():
        if role in choices.columns or (whole and role in ("start", "end")):
            continue
        if role in ("label", "group") and "split" not in choices.columns:  # A `tag` may hold train and test.
            taken |= {
                name
                for c, name in enumerate(table.names)
                if name in names and list_splits.has_two_splits(table, c, choices)
            }
        if (column := table.place_of([name for name in names if name not in taken])) is not None:
            roles[role] = column

    def free() -> list[int]:
        return [column for column, name in enumerate(table.names) if name and column not in roles.values()]

    unnamed = [column for column, name in enumerate(table.names) if not name and column not in roles.values()]
    if "path" not in roles:
        roles["path"] = _path_column(table, free(), find)
    if "split" not in roles and "split" not in choices.columns:
        if table.has_header:
            column = list_splits.split_column(table, free() + unnamed, choices.names)
        else:  # The splits follow the labels, unless the second column plainly holds them.
            plain = [column for column in free() if list_splits.holds_splits(table, column, choices.names)]
            column = next(iter(plain[::-1] + free()[1:]), None)
        roles |= {} if column is None else {"split": column}
    if table.has_header and not whole:
        list_times.add_roles(table, free(), roles, find, choices)
    if "label" not in roles and "label" not in choices.columns:
        for column in free():
            if not table.has_header:
                return roles | {"label": column}
            if names_a_measure(table.header[column]) or (has_labels and len(set(table.cells(column))) == 1):
                continue
            kind = kind_of(table.cells(column))
            if kind == "classes" or (kind == "counts" and not has_labels):
                raise InputError(
                    f"{table.path}: no column is named label. If {table.header[column]} holds the labels, "
                    f"pass {table.option(label=column)}; if none does, --column label=none."
                )
    return roles


def report(table: Table, roles: Roles) -> list[str]:
    """A line that says which columns were used for what, and which were not."""
    if not table.has_header and len(roles) == len(table.header):
        return []
    used = ", ".join(
        role + (f"={table.header[c] or c + 1}" if table.names[c] != role else "") for role, c in roles.items()
    )
    unused = [
        title or f"column {column + 1}"
        for column, title in enumerate(table.header)
        if column not in roles.values() and (title or table.values(column))
    ]
    return [f"Columns of {table.path}: {used}." + (f" Not used: {', '.join(unused)}." if unused else "")]
