"""Times in lists: which columns hold them, in what unit, and their values in seconds."""

import re
from collections.abc import Iterable, Sequence

from streamvid.errors import InputError
from streamvid.labels.naming import words
from streamvid.labels.text import Table

_ROLES = {
    "start": re.compile(r"start|begin|onset"),
    "end": re.compile(r"\b(end|stop|offset|finish)|(end|stop)\b"),
    "duration": re.compile(r"\b(dur|duration|length)\b"),
}
_MILLISECONDS = "ms|msec|millis|milliseconds"
_OF_TIME = rf"time(stamp|code)?s?|secs?|seconds?|{_MILLISECONDS}"
_OF_A_CLIP = "t|s|at|in|of|clip|video|segment|seg|action|event|cut|trim|ts|pos|position"
_OF_A_ROLE = "start|begin|onset|end|stop|offset|finish|dur|duration|length"
_PLAIN = re.compile(rf"{_OF_TIME}|{_OF_A_CLIP}|(t|time|clip)?({_OF_A_ROLE})({_OF_TIME})?")
_OTHER_UNITS = re.compile(r"frame|\b(f|idx|index|samples?|pts|ticks?|us|ns|micro\w*|nano\w*|min\w*|hours?|bytes?)\b")
_DATE = re.compile(r"\d+[-/]\d+[-/]\d+|\d\d\.\d\d\.\d{4}")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d\d?)?)")
_PROBED_ROWS = 200


def holds_times(table: Table, column: int) -> bool:
    """Whether most cells start like a time. Those that cannot be read are errors later, with their rows."""
    cells = table.values(column)[:_PROBED_ROWS]
    return 2 * sum(bool(re.match(r"[.,]?\d", cell)) and not _DATE.match(cell) for cell in cells) > len(cells)


def time_columns(table: Table, among: Iterable[int], role: str) -> list[int]:
    """The columns of times that could be the "start", "end" or "duration". Those in seconds outrank the others."""
    named = [c for c in among if _ROLES[role].search(table.title(c)) and holds_times(table, c)]
    return [column for column in named if ticks_in_name(table.header[column])] or named


def speaks_of_time(name: str) -> bool:
    return any(re.fullmatch(_OF_TIME, word) for word in words(name))


def is_of_a_clip(name: str) -> bool:
    """Whether a column's name says no more than a clip's time and its unit. `season_start` says more."""
    return all(_PLAIN.fullmatch(word) or _OTHER_UNITS.search(word) for word in words(name))


def ticks_in_name(name: str) -> int | None:
    """What a column counts to the second, or None if its name says a unit other than seconds and milliseconds."""
    if _OTHER_UNITS.search(" ".join(words(name))):
        return None
    return 1000 if any(re.fullmatch(f"({_OF_A_ROLE})?({_MILLISECONDS})", word) for word in words(name)) else 1


def parse_seconds(text: str) -> float | None:
    """A time in seconds or as [hours:]minutes:seconds, or None if it is neither."""
    if not (match := _TIME.fullmatch(text)):
        return None
    hours, minutes, rest = match.groups("0")
    return 3600 * float(hours) + 60 * float(minutes) + float(rest.replace(",", "."))


def two_times(text: str) -> tuple[str, str] | None:
    """The start and end in a cell such as `1.5-4` or `[1.5, 4]`."""
    match = re.fullmatch(r"[\[(]?(\d[\d:.]*)\s*(?:-->|[-\u2013~; ]|, |,(?=.*[\])]))\s*(\d[\d:.]*)[\])]?", text)
    return (match[1], match[2]) if match else None


def parse_span(
    start: str, stop: str, place: str, *, ticks: Sequence[float] = (1, 1), is_duration: bool = False
) -> tuple[float, float]:
    """Two times in seconds. A plain number counts `ticks` to the second, and `stop` may be a duration."""
    times = []
    for text, rate in zip((start, stop), ticks, strict=True):
        if (time := parse_seconds(text)) is None:
            raise InputError(f"{place}: {text!r} is not a time. Write seconds, or hours:minutes:seconds.")
        if "," in text and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise InputError(f"{place}: the comma in {text} could mark thousands or decimals. Use a point, or no mark.")
        times.append(time if ":" in text else time / rate)
    first, last = round(times[0], 6), round(sum(times) if is_duration else times[1], 6)
    if last < first:
        raise InputError(f"{place}: it ends at {stop}, before it starts at {start}.")
    return first, last
