"""Which columns of a list hold the times of clips, and in what unit."""

import contextlib
import itertools
import math
import re
from pathlib import Path
from typing import cast

import av

from shards_tool.choices import Choices
from shards_tool.layouts.kinds import is_rating
from streamvid import InputError, VideoError
from streamvid.labels import (
    Finder,
    Roles,
    Table,
    holds_times,
    is_of_a_clip,
    names_a_measure,
    parse_seconds,
    speaks_of_time,
    ticks_in_name,
    time_columns,
    two_times,
    whole_number,
)
from streamvid.video import open_video

_PROBED_ROWS, _PROBED_VIDEOS = 200, 3
_MAX_TIME = 1e9  # Larger numbers are dates, counted from 1970.


def _named_times(table: Table, free: list[int], role: str) -> int | None:
    named = time_columns(table, free, role)
    if len(named) > 1:
        remedy = f"So could {table.header[named[1]]}. Pass --column {role}=NAME, or --column {role}=none"
        raise table.unclear(named[0], f"the {role} of a clip", remedy)
    return named[0] if named else None


def video_seconds(path: Path) -> float:
    """A video's seconds, or infinity if they are unknown."""
    with contextlib.suppress(VideoError, OSError), path.open("rb") as file, open_video(file) as stream:
        if microseconds := cast(av.container.InputContainer, stream.container).duration:
            return float(microseconds / av.time_base)
    return math.inf


def _times_and_lengths(table: Table, column: int, roles: Roles, find: Finder) -> list[tuple[float, float]]:
    """For the first few rows, the number in a column and the seconds of the video."""
    rows = ((parse_seconds(row[column]), row[roles["path"]]) for _, row in table.rows)
    found = ((time, video) for time, path in rows if time is not None for video in find(path, table.path.parent))
    return [(time, video_seconds(find.folder / video)) for time, video in itertools.islice(found, _PROBED_VIDEOS)]


def _are_identifiers(spans: list[tuple[str, float, float]]) -> bool:
    """Whole numbers, of which the first count up without a gap, as subjects and trials do."""
    firsts = {first for _, first, _ in spans}
    is_whole = all(first.is_integer() and second.is_integer() for _, first, second in spans)
    is_count = min(firsts) > 0 and 1 < len(firsts) == max(firsts) - min(firsts) + 1
    return is_whole and is_count and len({second - first for _, first, second in spans}) > 1


def _could_be_span(table: Table, pair: tuple[int, int], roles: Roles, find: Finder) -> bool:
    """Whether two columns always rise from the first to the second, and by their size or repeats could be times."""
    if any(names_a_measure(table.header[column]) or not holds_times(table, column) for column in pair):
        return False
    rows = [(row[roles["path"]], parse_seconds(row[pair[0]]), parse_seconds(row[pair[1]])) for _, row in table.rows]
    spans = [(video, start, end) for video, start, end in rows if start is not None and end is not None]
    if not spans or any(start >= end for _, start, end in spans):
        return False
    if len({video for video, _, _ in spans}) < len(spans):
        return True
    ticks = 1000 if min(end - start for _, start, end in spans) >= 100 else 1  # They may count milliseconds.
    ends = _times_and_lengths(table, pair[1], roles, find)
    return not _are_identifiers(spans) and all(end / ticks <= 2 * length + 1 for end, length in ends)


def _could_be_start(table: Table, column: int, before_duration: bool) -> bool:
    """Whether a column's name speaks of time, or its cells are a clock's, or fractions that a duration follows."""
    if names_a_measure(table.header[column]) or is_rating(table, column) or not holds_times(table, column):
        return False
    cells = table.values(column)[:_PROBED_ROWS]
    if not all(time is not None and time < _MAX_TIME for time in map(parse_seconds, cells)):
        return False
    is_exact = any(":" in cell or (before_duration and whole_number(cell) is None) for cell in cells)
    return is_exact or speaks_of_time(table.header[column])


def _holds_spans(table: Table, column: int) -> bool:
    cells = table.values(column)[:_PROBED_ROWS]
    if re.search("label|class|tag", table.names[column]) or any(c[0] == "[" and not two_times(c) for c in cells):
        return False  # Class numbers, or lists of any length.
    spans = [[parse_seconds(time) or 0 for time in pair] for pair in map(two_times, cells) if pair]
    return 2 * sum(start < end for start, end in spans) > len(cells) and not names_a_measure(table.header[column])


def _refuse_unnamed(table: Table, free: list[int], roles: Roles, find: Finder) -> None:
    def unclear(what: str, **columns: int) -> InputError:
        remedy = f"Pass {table.option(**columns)} to cut clips, or --column start=none"
        return table.unclear(columns["start"], what, remedy)

    for column in free:
        if _holds_spans(table, column):
            raise unclear("start and end times", start=column, end=column)
    duration = next(iter(time_columns(table, free, "duration")), None)
    for pair in itertools.pairwise(column for column in free if column != duration):
        titles = " ".join(table.title(column) for column in pair)
        is_named = re.search(r"\b(from|first|in)\b.*\b(to|until|last|out)\b", titles) and holds_times(table, pair[0])
        if is_named or all(_could_be_start(table, c, False) for c in pair) or _could_be_span(table, pair, roles, find):
            raise unclear(f"start times, and {table.header[pair[1]]} end times", start=pair[0], end=pair[1])
    for column in free:
        if duration is not None and column != duration and _could_be_start(table, column, column + 1 == duration):
            raise unclear(f"start times, and {table.header[duration]} durations", start=column, duration=duration)


def _require_clip_times(table: Table, times: Roles, roles: Roles, find: Finder, choices: Choices) -> None:
    """Columns such as `season_start` say start, but perhaps not of a clip."""
    start = times["start"]
    confirm = f"Pass {table.option(**times)} to cut clips"
    if not is_of_a_clip(table.header[start]) and all(whole_number(cell) is not None for cell in table.values(start)):
        raise table.unclear(start, "the start of a clip, or of something else", f"{confirm}, or --column start=none")
    ticks = ticks_per_second(table, start, choices)
    late = [time / ticks > length for time, length in _times_and_lengths(table, start, roles, find)]
    if 2 * sum(late) > len(late):
        remedy = f"{confirm}, with --time-unit if they are no seconds, or --column start=none to pack whole videos"
        raise table.unclear(start, "times, but they lie past the ends of the videos", remedy)


def add_roles(table: Table, free: list[int], roles: Roles, find: Finder, choices: Choices) -> None:
    """Give `free` columns the roles start, and end or duration. Columns that only look so are refused."""
    settled = table.settled(choices.columns)
    for role in "start", "end", "duration":
        wanted = role not in roles and (role != "duration" or ("start" in roles and "end" not in roles))
        if wanted and role not in settled and (column := _named_times(table, free, role)) is not None:
            roles[role] = column
            free.remove(column)
    times: Roles = {role: roles[role] for role in ("start", "end", "duration") if role in roles}
    if not times:
        _refuse_unnamed(table, free, roles, find)
    elif list(times) not in (["start", "end"], ["start", "duration"]):
        remedy = "To cut clips, pass --column start=NAME end=NAME; to pack whole videos, --column start=none"
        raise table.unclear(min(times.values()), "times, but a clip needs a start and an end", remedy)
    elif not times.keys() & settled.keys():
        _require_clip_times(table, times, roles, find, choices)


def ticks_per_second(table: Table, column: int, choices: Choices) -> float:
    """The unit of a column of times."""
    if not (ticks := choices.ticks_per_second or ticks_in_name(table.header[column])):
        remedy = "Pass --time-unit, such as --time-unit 30fps, or --column start=none to pack whole videos"
        raise table.unclear(column, "times, but not in seconds", remedy)
    return ticks
