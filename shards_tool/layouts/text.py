"""Reading label files as people save them."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from streamvid import InputError

MAX_BYTES = 1 << 30


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a label file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None


def word_rows(path: Path, is_data: Callable[[list[str]], bool], expected: str) -> Iterator[tuple[str, list[str]]]:
    """(place, words) for each row of a list with no header, whose values hold no spaces.

    Blank rows and comments are skipped, and so are titles above the first row of data.
    """
    lines = enumerate(read_text(path).split("\n"), 1)
    rows = [(number, re.findall(r'[^\s,;|"]+', line)) for number, line in lines if not line.lstrip().startswith("#")]
    rows = [row for row in rows if row[1]]
    for number, words in list(itertools.dropwhile(lambda row: not is_data(row[1]), rows)) or rows:
        if not is_data(words):
            raise InputError(f"{path}, row {number}: expected {expected}, not {' '.join(words)[:80]!r}.")
        yield f"{path}, row {number}", words


def files_by_name(folder: Path) -> dict[str, Path]:
    """A folder's files, by their lower-case names."""
    return {path.name.lower(): path for path in sorted(folder.glob("*.*"))}


def find_lists(folder: Path, holds_lists: Callable[[dict[str, Path]], bool]) -> Path | None:
    """The folder of a dataset's official lists, if it lies in or beside `folder`."""
    for base in (folder, folder.absolute().parent, folder.resolve().parent):
        likely = [path for path in sorted(base.glob("*")) if re.search("list|split|annot", path.name, re.IGNORECASE)]
        for candidate in (base, *likely):
            if holds_lists(files_by_name(candidate)):
                return candidate
    return None
