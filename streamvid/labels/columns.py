"""What the name and the cells of a list's column say that it holds."""

import re
import statistics

from streamvid.labels.fields import is_error_value
from streamvid.labels.text import is_number, whole_number
from streamvid.labels.times import parse_seconds

COLUMN_NAMES = {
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


def kind_of(cells: list[str]) -> str:
    """What cells look like: "classes", "counts" (whole numbers not from 0 or 1), "numbers", "lists" or "prose"."""
    distinct = {cell for cell in set(cells) - {"", "-1"} if not is_error_value(cell)}
    if not distinct:
        return "empty"
    if all(whole_number(cell) is not None for cell in distinct):
        numbers = {whole_number(cell) or 0 for cell in distinct}
        return "classes" if min(numbers) <= 1 and max(numbers) <= 3 * len(numbers) else "counts"
    if 2 * sum(is_number(cell) or parse_seconds(cell) is not None for cell in distinct) > len(distinct):
        return "numbers"
    if all(cell[0] + cell[-1] in ("[]", "{}") for cell in distinct):
        return "lists"
    is_prose = statistics.median(len(cell.split()) for cell in distinct) > 3
    return "prose" if is_prose and 2 * len(distinct) > len(cells) else "classes"


def says_label(name: str) -> bool:
    """Whether a name can only mean classes, as `class_id` does and `target` does not."""
    return re.search("label|class", name) is not None


def could_hold_labels(name: str, cells: list[str]) -> bool:
    """A `target` may hold scores, and an `action` captions. Lists are fields under any name."""
    return kind_of(cells) not in (("lists",) if says_label(name) else ("lists", "numbers", "prose"))
