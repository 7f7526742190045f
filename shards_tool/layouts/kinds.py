"""What a column's name and cells say that it is: classes, or content such as captions and scores."""

import re
from pathlib import Path

from streamvid.labels import Table, kind_of, words

_TEXT = re.compile(r"\b(caption|text|sentence|description|prompt|question|answer|transcript|narration|summary|url)s?\b")
_RATING = re.compile(r"\b(score|rating|mos|weight)s?\b")
MANY_ROWS = 10  # In fewer rows, even classes need not repeat.


def is_text(table: Table, column: int) -> bool:
    return bool(_TEXT.search(table.title(column))) and not re.search("split|subset|partition", table.title(column))


def is_rating(table: Table, column: int) -> bool:
    return bool(_RATING.search(table.title(column)))


def names_content(path: Path) -> bool:
    """Whether a list's name says that it describes videos, as `captions.csv` does."""
    name = " ".join(words(path.stem))
    return bool(_TEXT.search(name) or _RATING.search(name) or re.search(r"\b(meta|metadata|info|fields)\b", name))


def is_content(table: Table, column: int) -> bool:
    """Whether it holds captions, scores or lists, which are never classes unless the user says so."""
    is_named_so = is_text(table, column) or is_rating(table, column)
    return is_named_so or kind_of(table.cells(column)) in ("numbers", "lists", "prose")
