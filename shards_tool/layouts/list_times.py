"""Which columns of a list hold the times of clips, and in what unit."""

import contextlib
import itertools
import re
from pathlib import Path
from typing import cast

import av

from shards_tool.choices import Choices
from shards_tool.layouts import text
from shards_tool.layouts.finder import Finder
from shards_tool.layouts.text import Roles, Table, names_a_measure
from streamvid import VideoError
from streamvid.naming import words
from streamvid.video import open_video

_TIME_NAMES = {
    "start": re.compile(r"start|begin|onset"),
    "end": re.compile(r"\b(end|stop|offset|finish)|(end|stop)\b"),
    "duration": re.compile(r"\b(dur|duration|length)\b"),
}
_MILLISECONDS = {"ms", "msec", "millis", "milliseconds"}
_OTHER_UNITS = re.compile(r"frame|\b(f|idx|index|samples?|pts|ticks?|us|ns|micro\w*|nano\w*|min\w*|hours?|bytes?)\b")
_DATE = re.compile(r"\d+[-/]\d+[-/]\d+|\d\d\.\d\d\.\d{4}")
_PROBED_ROWS = 200


def _holds_times(table: Table, column: int) -> bool:
    """Whether most cells start like a time. Those that cannot be read are errors later, with their rows."""
    cells = table.values(column)[:_PROBED_ROWS]
    return 2 * sum(bool(re.match(r"[.,]?\d", cell)) and not _DATE.match(cell) for cell in cells) > len(cells)


def _named_times(table: Table, free: list[int], role: str) -> int | None:
    named = [c for c in free if _TIME_NAMES[role].search(table.title(c)) and _holds_times(table, c)]
    named = [column for column in named if not _OTHER_UNITS.search(table.title(column))] or named
    if len(named) > 1:
        remedy = f"So could {table.header[named[1]]}. Pass --column {role}=NAME, or --column {role}=none"
        raise table.unclear(named[0], f"the {role} of a clip", remedy)
    return named[0] if named else None


def _fits_video(path: Path, seconds: float) -> bool:
    """Whether a time is of the order of a video's length, or that is unknown."""
    with contextlib.suppress(VideoError, OSError), path.open("rb") as file, open_video(file) as stream:
        if microseconds := cast(av.container.InputContainer, stream.container).duration:
            return seconds <= 2 * microseconds / av.time_base + 1
    return True


def _could_be_span(table: Table, pair: tuple[int, int], roles: Roles, find: Finder) -> bool:
    """Whether two columns always rise from the first to the second, and by their size or repeats could be times."""
    if any(names_a_measure(table.header[column]) or not _holds_times(table, column) for column in pair):
        return False
    rows = [(row[roles["path"]], text.seconds(row[pair[0]]), text.seconds(row[pair[1]])) for _, row in table.rows]
    spans = [(video, start, end) for video, start, end in rows if start is not None and end is not None]
    if not spans or any(start >= end for _, start, end in spans):
        return False
    return len({video for video, _, _ in spans}) < len(spans) or all(
        _fits_video(find.folder / video, end)
        for listed, _, end in spans[:3]
        for video in find(listed, table.path.parent)
    )


def add_roles(table: Table, free: list[int], roles: Roles, find: Finder, choices: Choices) -> None:
    """Give `free` columns the roles start, and end or duration. Columns that only look so are refused."""
    for role in "start", "end", "duration":
        wanted = role not in roles and (role != "duration" or ("start" in roles and "end" not in roles))
        if wanted and role not in choices.columns and (column := _named_times(table, free, role)) is not None:
            roles[role] = column
            free.remove(column)
    found = [role for role in ("start", "end", "duration") if role in roles]
    if found and found not in (["start", "end"], ["start", "duration"]):
        remedy = "To cut clips, pass --column start=NAME end=NAME; to pack whole videos, --column start=none"
        raise table.unclear(roles[found[0]], "times, but a clip needs a start and an end", remedy)
    for pair in itertools.pairwise(free) if not found else ():
        titles = " ".join(table.title(column) for column in pair)
        is_named = re.search(r"\b(from|first|in)\b.*\b(to|until|last|out)\b", titles) and _holds_times(table, pair[0])
        if is_named or _could_be_span(table, pair, roles, find):
            remedy = f"Pass {table.option(start=pair[0], end=pair[1])} to cut clips, or --column start=none"
            raise table.unclear(pair[0], f"start times, and {table.header[pair[1]]} end times", remedy)


def ticks_per_second(table: Table, column: int, choices: Choices) -> float:
    """The unit of a column of times."""
    if choices.ticks_per_second:
        return choices.ticks_per_second
    if _OTHER_UNITS.search(table.title(column)):
        remedy = "Pass --time-unit, such as --time-unit 30fps, or --column start=none to pack whole videos"
        raise table.unclear(column, "times, but not in seconds", remedy)
    return 1000 if _MILLISECONDS.intersection(words(table.header[column])) else 1
