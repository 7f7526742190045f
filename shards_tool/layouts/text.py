"""Reading label files as people save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from streamvid import InputError
from streamvid.folder import VIDEO_SUFFIXES

MAX_BYTES = 1 << 30
_TITLE_ROWS = 30  # A header is looked for in this many rows.
_SEPARATORS = ",;\t|"
_ENDING = "|".join(re.escape(suffix) for suffix in sorted(VIDEO_SUFFIXES))
_PATH_ROW = re.compile(rf'"?(?P<path>.{{1,4096}}(?:{_ENDING}))"?(?P<rest>[\s{_SEPARATORS}].*)?', re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d\d?)?)")

Row = tuple[str, dict[str, str]]  # Its place, for messages, and its cells by column.


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a label file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None


def matching_rows(path: Path, pattern: re.Pattern[str], expected: str) -> Iterator[tuple[str, re.Match[str]]]:
    """(place, match) for each row of a list with no header.

    Blank rows and comments are skipped, and so are titles above the first row that matches.
    """
    lines = ((number, line.strip().strip(_SEPARATORS + " ")) for number, line in enumerate(_read(path).split("\n"), 1))
    rows = [(number, line, pattern.fullmatch(line)) for number, line in lines if line.strip('"') and line[:2] != "# "]
    name = str(path)
    for number, line, match in list(itertools.dropwhile(lambda row: row[2] is None, rows)) or rows:
        if match is None:
            raise InputError(f"{path}, row {number}: expected {expected}, not {line[:80]!r}.")
        yield f"{name}, row {number}", match


def path_rows(path: Path) -> Iterator[tuple[str, str, list[str]]]:
    """(place, video, further cells) for each row of a list that has no header and starts its rows with a video."""
    for place, match in matching_rows(path, _PATH_ROW, "the path of a video, then its label"):
        rest = (match["rest"] or "").lstrip(" ")
        separator = rest[0] if rest and rest[0] in _SEPARATORS else "\n"
        cells = (
            [rest.strip('"')]
            if separator == "\n"
            else next(csv.reader([rest], delimiter=separator, skipinitialspace=True))
        )
        yield place, match["path"].replace("\\", "/"), [cell.strip() for cell in cells if cell.strip()]


def names_a_labelled_video(line: str, is_video: Callable[[str], bool]) -> bool:
    """Whether a line could be a row of a list, given a test for the names of video files."""
    cells = [cell.strip(' "') for cell in re.split(f"[{_SEPARATORS}]", line)]
    if len(cells) == 1 and (match := _PATH_ROW.fullmatch(line.strip())) and len((match["rest"] or "").split()) == 1:
        cells = [match["path"], match["rest"]]
    return sum(map(bool, cells)) > 1 and any(is_video(re.split(r"[/\\]", cell)[-1]) for cell in cells)


def _column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def read_table(path: Path, columns: Mapping[str, Sequence[str]], key: str) -> tuple[list[str], list[Row]] | None:
    """The header's names and the rows of a CSV or TSV file, or None if no row names the column `key`.

    `columns` gives the names under which each wanted column may appear, the preferred first.
    """
    text = _read(path)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        headers = ([_column_name(cell) for cell in cells] for cells in itertools.islice(reader, _TITLE_ROWS))
        try:
            names = next((n for n in headers if len(n) > 1 and set(n) & set(columns[key])), None)
        except csv.Error:
            continue
        if names is None:
            continue
        places = {}
        for column, aliases in columns.items():
            if alias := next((alias for alias in aliases if alias in names), None):
                if names.count(alias) > 1:
                    raise InputError(f"{path}, row {reader.line_num}: two columns are named {alias}.")
                places[column] = names.index(alias)
        return names, list(_rows(path, reader, names, places))
    return None


def _rows(path: Path, reader: Any, names: list[str], places: dict[str, int]) -> Iterator[Row]:
    try:
        for raw in reader:
            cells, place = [cell.strip() for cell in raw], f"{path}, row {reader.line_num}"
            first = places[next(iter(places))]
            repeats_header = (
                first < len(cells)
                and _column_name(cells[first]) == names[first]
                and list(map(_column_name, cells)) == names
            )
            if not any(cells) or cells[0].startswith("# ") or repeats_header:
                continue
            if any(cells[len(names) :]):
                raise InputError(
                    f"{place} has more cells than the header. Put quotes around cells that hold the separator."
                )
            yield place, {column: cells[at] if at < len(cells) else "" for column, at in places.items()}
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}. Is a quote not closed?") from None


def whole_number(text: str) -> int | None:
    """The value of "7", or of a spreadsheet's "7.0"."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else None


def span(start: str, stop: str, place: str) -> tuple[float, float]:
    """Two times, each in seconds or as [hours:]minutes:seconds."""
    times = []
    for text in start, stop:
        if not (match := _TIME.fullmatch(text)):
            raise InputError(f"{place}: {text!r} is not a time. Write seconds, or hours:minutes:seconds.")
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise InputError(f"{place}: the comma in {text} could mark thousands or decimals. Use a point, or no mark.")
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        times.append(round(3600 * hours + 60 * minutes + seconds, 6))
    if times[1] < times[0]:
        raise InputError(f"{place}: it ends at {stop}, before it starts at {start}.")
    return times[0], times[1]


def files_by_name(folder: Path) -> dict[str, Path]:
    """A folder's files, by their lower-case names."""
    return {path.name.lower(): path for path in sorted(folder.glob("[!.]*.*"))}


def find_lists(folder: Path, holds_lists: Callable[[dict[str, Path]], bool]) -> Path | None:
    """The folder of a dataset's official lists, if it lies in or beside `folder`."""
    for base in (folder, folder.absolute().parent, folder.resolve().parent):
        likely = [path for path in sorted(base.glob("*")) if re.search("list|split|annot", path.name, re.IGNORECASE)]
        for candidate in (base, *likely):
            if holds_lists(files_by_name(candidate)):
                return candidate
    return None
