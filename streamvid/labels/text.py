"""Reading label files as people save them."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamvid.errors import InputError
from streamvid.labels.folder import VIDEO_SUFFIXES
from streamvid.labels.naming import words

MAX_BYTES = 1 << 30
_TITLE_ROWS = 30  # A header is looked for in this many rows.
_SEPARATORS = ",;\t|"
_ENDING = "|".join(re.escape(suffix) for suffix in sorted(VIDEO_SUFFIXES))
_PATH_ROW = re.compile(rf'"?(?P<path>.{{1,4096}}(?:{_ENDING}))"?(?P<rest>[\s{_SEPARATORS}].*)?', re.IGNORECASE)
# For a path with no file ending: up to a separator, up to the first space, and up to the last.
_BARE_ROWS = [
    re.compile(rf'"?(?P<path>[^"]{{1,4096}}?)"?(?P<rest>[{_SEPARATORS}].*)?'),
    re.compile(r"(?P<path>\S{1,4096})(?P<rest>\s.*)"),
    re.compile(r"(?P<path>.{1,4096})(?P<rest>\s\S+)"),
]
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,/]\d*)?|[.,]\d+)(?:e[-+]?\d+)? ?%?|nan|inf)", re.IGNORECASE)
_MEASURES = re.compile(r"\b(width|height|w|h|fps|rate|frame|duration|length|size|count|score|year)s?\b")
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")

Roles = dict[str, int]  # The column that has each role, such as "label".
Row = tuple[str, dict[str, str]]  # Its place, for messages, and its cells by column.


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a label file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None


def matching_rows(
    path: Path, matcher: Callable[[str], re.Match[str] | None], expected: str
) -> Iterator[tuple[str, re.Match[str]]]:
    """(place, match) for each row of a list with no header.

    Blank rows and comments are skipped, and so are titles above the first row that matches.
    """
    lines = (
        (number, line.strip().strip(_SEPARATORS + " ")) for number, line in enumerate(read_text(path).split("\n"), 1)
    )
    rows = [(number, line, matcher(line)) for number, line in lines if line.strip('"') and line[:2] != "# "]
    name = str(path)
    for number, line, match in list(itertools.dropwhile(lambda row: row[2] is None, rows)) or rows:
        if match is None:
            raise InputError(f"{path}, row {number}: expected {expected}, not {line[:80]!r}.")
        yield f"{name}, row {number}", match


def possible_paths(line: str) -> list[str]:
    """What a row could start with, if it starts with a video."""
    return [match["path"] for pattern in (_PATH_ROW, *_BARE_ROWS) if (match := pattern.fullmatch(line))]


def path_rows(path: Path, is_video: Callable[[str], bool] | None = None) -> Iterator[tuple[str, str, list[str]]]:
    """(place, video, further cells) for each row of a list that has no header and starts its rows with a video.

    Paths that `is_video` knows may lack their file ending.
    """
    last_bare: list[re.Pattern[str]] = []

    def matcher(line: str) -> re.Match[str] | None:
        if (match := _PATH_ROW.fullmatch(line)) or is_video is None:
            return match
        for pattern in _BARE_ROWS:
            if (match := pattern.fullmatch(line)) and is_video(match["path"]):
                last_bare[:] = [pattern]
                return match
        return last_bare[0].fullmatch(line) if last_bare else None  # A row whose video is missing.

    for place, match in matching_rows(path, matcher, "the path of a video, then its label"):
        rest = (match["rest"] or "").lstrip(" ")
        separator = rest[0] if rest and rest[0] in _SEPARATORS else "\n"
        try:
            reader = csv.reader([rest], delimiter=separator, skipinitialspace=True) if separator != "\n" else None
            cells = [rest.strip('"')] if reader is None else next(reader)
        except csv.Error as error:
            raise InputError(f"{place}: {error}.") from None
        yield place, match["path"].replace("\\", "/"), [cell.strip() for cell in cells if cell.strip()]


def names_a_measure(name: str) -> bool:
    """Whether a column's or file's name says that it holds facts about the videos, such as their sizes."""
    return _MEASURES.search(" ".join(words(name))) is not None


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


@dataclass
class Table:
    path: Path
    header: list[str]
    rows: list[tuple[str, list[str]]]  # Each row's place, for messages, and one cell for each column.
    has_header: bool = True
    records: list[dict[str, Any]] | None = None  # Of JSON Lines: each row's values as they were.
    separator: str = ""

    @functools.cached_property
    def names(self) -> list[str]:
        return list(map(column_name, self.header))

    def cells(self, column: int) -> list[str]:
        return [row[column] for _, row in self.rows]

    def values(self, column: int) -> list[str]:
        """The cells that are not empty."""
        return list(filter(None, self.cells(column)))

    def title(self, column: int) -> str:
        """The words of a column's name, in lower case."""
        return " ".join(words(self.header[column]))

    def option(self, **roles: int) -> str:
        """What gives columns these roles."""
        return "--column " + " ".join(f"{role}={self.names[column] or column + 1}" for role, column in roles.items())

    def unclear(self, column: int, what: str, remedy: str) -> InputError:
        return InputError(f"{self.path}: the column {self.header[column] or column + 1} could hold {what}. {remedy}.")

    def asked_for(self, name: str) -> int | None:
        """The column that the user means by a name, or by a number from 1."""
        numbered = int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(self.header) else None
        return numbered if (column := self.place_of([column_name(name)])) is None else column

    def settled(self, asked: Mapping[str, Sequence[str | None]]) -> dict[str, int | None]:
        """The roles that the user has settled for this list: with a column, or with None."""
        roles = {}
        for role, names in asked.items():
            columns = (self.asked_for(name) for name in names if name)
            if (column := next((c for c in columns if c is not None), None)) is not None or None in names:
                roles[role] = column
        return roles

    def place_of(self, aliases: Sequence[str]) -> int | None:
        """The column that has the first of these names to occur."""
        alias = next((alias for alias in aliases if alias in self.names), None)
        if self.names.count(alias or "/") > 1:
            raise InputError(f"{self.path}: two columns are named {alias}.")
        return None if alias is None else self.names.index(alias)

    def named_rows(self, places: Mapping[str, int]) -> list[Row]:
        return [(place, {name: row[column] for name, column in places.items()}) for place, row in self.rows]


def read_cells(
    path: Path,
    is_header: Callable[[list[str]], bool],
    *,
    is_data: Callable[[list[str]], bool] = lambda _: False,
    rows: int | None = None,
) -> Table | None:
    """A CSV or TSV file, or None if none of its first rows is a header. No header follows a row of data."""
    text = read_text(path)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        first_rows = ([cell.strip() for cell in cells] for cells in itertools.islice(reader, _TITLE_ROWS))
        try:
            above = itertools.takewhile(lambda cells: not is_data(cells), first_rows)
            header = next((cells for cells in above if len(cells) > 1 and is_header(cells)), None)
        except csv.Error:
            continue
        if header is not None:
            found = itertools.islice(
                _rows(path, reader, list(map(column_name, header)), text.count('"') % 2 == 1), rows
            )
            return Table(path, header, list(found), separator=separator)
    return None


def read_table(path: Path, columns: Mapping[str, Sequence[str]], key: str) -> tuple[list[str], list[Row]] | None:
    """The header's names and the rows of a CSV or TSV file, or None if no row names the column `key`.

    `columns` gives the names under which each wanted column may appear, the preferred first.
    """
    if (table := read_cells(path, lambda cells: any(column_name(cell) in columns[key] for cell in cells))) is None:
        return None
    places = {name: column for name, aliases in columns.items() if (column := table.place_of(aliases)) is not None}
    return table.names, table.named_rows(places)


def _require_closed_quotes(cells: list[str], place: str, separator: str, is_quoting_odd: bool) -> None:
    """A cell may run over several lines, but not over rows."""
    for line in (line for cell in cells for line in cell.split("\n")[1:]):
        parts = [part.strip() for part in line.split(separator)]
        if len(parts) > 1 and (is_quoting_odd or any(_PATH_ROW.fullmatch(part) for part in parts)):
            raise InputError(f"{place} opens a quote that is not closed, and would take in the rows below it.")


def _rows(path: Path, reader: Any, names: list[str], is_quoting_odd: bool) -> Iterator[tuple[str, list[str]]]:
    line = reader.line_num
    try:
        for raw in reader:
            cells, place = [cell.strip() for cell in raw], f"{path}, row {reader.line_num}"
            if reader.line_num > line + 1:
                _require_closed_quotes(cells, f"{path}, row {line + 1}", reader.dialect.delimiter, is_quoting_odd)
            line = reader.line_num
            if not any(cells) or cells[0].startswith("# "):
                continue
            if column_name(cells[0]) == names[0] and list(map(column_name, cells)) == names:
                continue
            if any(cells[len(names) :]):
                raise InputError(
                    f"{place} has more cells than the header. Put quotes around cells that hold the separator."
                )
            yield place, cells[: len(names)] + [""] * (len(names) - len(cells))
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}. Is a quote not closed?") from None


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def whole_number(text: str) -> int | None:
    """The value of "7", of a spreadsheet's "7.0", or of NumPy's "7.0e+00"."""
    if not text.isdecimal() and re.fullmatch(r"\d(\.\d+)?[eE]\+?0?\d", text) and float(text).is_integer():
        return int(float(text))
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else None


def files_by_name(folder: Path) -> dict[str, Path]:
    """A folder's files, by their lower-case names."""
    return {path.name.lower(): path for path in sorted(folder.glob("[!.]*.*"))}


def folders_near(folder: Path, named: str = "list|split|annot") -> Iterator[Path]:
    """Where a dataset's official files may lie: `folder`, its parent, and the folders in these that are so `named`."""
    for base in dict.fromkeys((folder, folder.absolute().parent, folder.resolve().parent)):
        yield base
        yield from (path for path in sorted(base.glob("*/")) if re.search(named, path.name, re.IGNORECASE))


def folder_with_lists(folder: Path, holds_lists: Callable[[dict[str, Path]], bool]) -> Path | None:
    """The folder of a dataset's official lists, if it lies in or beside `folder`."""
    return next((near for near in folders_near(folder) if holds_lists(files_by_name(near))), None)
