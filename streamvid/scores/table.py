"""The table of scores on disk, and the journals from which it is made."""

import codecs
import contextlib
import csv
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from streamvid.errors import InputError
from streamvid.scores.measure import Scores
from streamvid.storage import Lock, replacing

_HEADER = ["path", *Scores._fields]
_TIMES = ["start", "end"]  # They follow only if some row has them.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MERGE_WAIT_SECONDS = 600


class Row(NamedTuple):
    """One video's or span's line of the table."""

    path: str  # The video's source.
    scores: Scores | None  # None for a video that cannot be read.
    note: str = ""  # Why not, or what damage it has.
    seconds: tuple[float, float] | None = None  # Where it starts and ends in its source, unless it is all of that.
    number: int = 0  # Its place in the dataset.


def _as_text(path: str) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe for text, and not for a formula."""
    return f"'{path}" if path.startswith(_FORMULA_STARTS) else path


def _cells(row: Row) -> list[str]:
    times = [f"{seconds:.4f}" for seconds in row.seconds] if row.seconds else ["", ""]
    if row.scores is None:
        return [_as_text(row.path), *[""] * len(Scores._fields), *times]
    *measures, cuts, cut_seconds = row.scores
    return [_as_text(row.path), *(f"{value:.5f}" for value in measures), str(cuts), json.dumps(cut_seconds), *times]


class Table:
    """A CSV file. Each part of the work adds its rows to a journal of its own, in a hidden folder beside it."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or path.suffix.lower() != ".csv":
            raise InputError(f"The scores go into a .csv file, not into {path}.")
        self._path, self._folder = path, path.with_name(f".{path.name}.progress")

    def recorded(self) -> Iterator[tuple[str, Row]]:
        """Each row of every journal, with the key of its video."""
        for journal in sorted(self._folder.glob("*.jsonl")):
            with journal.open("rb") as lines:
                for line in lines:
                    with contextlib.suppress(ValueError, TypeError):  # A kill cut it short.
                        key, path, scores, note, seconds = json.loads(line)
                        yield key, Row(path, scores and Scores(*scores), note, seconds and tuple(seconds))

    @contextlib.contextmanager
    def journal(self, part: tuple[int, int]) -> Iterator[Callable[[str, Row], object]]:
        """What records a row under its video's key."""
        name = f"{part[0]}-of-{part[1]}"
        if not (lock := Lock(self._folder / f"{name}.lock")).acquire():
            raise InputError(f"Another job is writing {self._path}, as part {part[0]}/{part[1]}. Wait for it to end.")
        try:
            with (self._folder / f"{name}.jsonl").open("ab", buffering=0) as file:
                # The line break comes first, to end any line that a kill cut short.
                yield lambda key, row: file.write(
                    f"\n{json.dumps([key, row.path, row.scores, row.note, row.seconds])}".encode()
                )
        finally:
            lock.release()

    def check_replaceable(self, paths: Collection[str]) -> None:
        """Refuse a file that holds anything but recorded rows: those of these paths, and empty ones."""
        try:
            with self._path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
                # Read after the file is opened, since another part may replace it with later rows.
                rows = (row for _, row in self.recorded() if row.path in paths or not row.scores)
                ours = {tuple(cells) for cells in (_HEADER + _TIMES, *map(_cells, rows))}
                ours |= {cells[: len(_HEADER)] for cells in ours}
                if all(tuple(cells) in ours for cells in csv.reader(file)):
                    return
        except FileNotFoundError:
            return
        except csv.Error:
            pass
        raise InputError(
            f"{self._path} exists, and holds something other than these videos' scores. "
            "Choose another file, or replace it with --overwrite (overwrite=True in Python)."
        )

    def write(self, rows: Collection[Row]) -> None:
        """All at once, so that the file is never seen in part."""
        if not (lock := Lock(self._folder / "table.lock")).acquire(_MERGE_WAIT_SECONDS):
            raise InputError(f"Another job is writing {self._path}. Wait for it to end.")
        try:
            with replacing(self._path) as new:
                file = codecs.getwriter("utf-8")(new, "surrogateescape")
                header = _HEADER + _TIMES if any(row.seconds for row in rows) else _HEADER
                plain, quoting = csv.writer(file), csv.writer(file, quoting=csv.QUOTE_ALL)
                plain.writerow(header)
                for row in rows:  # Some spreadsheets would start a new cell, and so a formula, after these.
                    (quoting if ";" in row.path or "\t" in row.path else plain).writerow(_cells(row)[: len(header)])
        finally:
            lock.release()
