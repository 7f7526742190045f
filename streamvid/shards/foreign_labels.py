"""Labels from the `.cls` fields of other programs' shards, which hold a number or a name."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from streamvid.errors import ShardError
from streamvid.labels.folder import MAX_CLASSES
from streamvid.labels.naming import class_order
from streamvid.shards.index import NO_LABEL, Index

_MAX_NAME = 256


def class_text(field: bytes) -> str:
    """What a `.cls` says. It is empty for no label, which is also what -1 means."""
    text = field[: 16 * _MAX_NAME].decode("utf-8-sig", errors="replace").strip()[: _MAX_NAME + 1]
    return "" if text in ("-1", "-1.0", "nan") else text


def class_number(text: str) -> int:
    found = re.fullmatch(r"\+?([0-9]{1,9})(\.0*)?", text)  # A column with gaps comes out of pandas as 3.0.
    return int(found[1]) if found and int(found[1]) < MAX_CLASSES else NO_LABEL


def _is_name(text: str) -> bool:
    is_a_line = len(text) <= _MAX_NAME and not re.search("[\x00-\x1f\ufffd]", text)
    return is_a_line and any(map(str.isalpha, text))


def _are_names(texts: set[str]) -> bool:
    """Among names, a number such as 360 is one more name."""
    names = sum(map(_is_name, texts))
    return names > 0 and names >= sum(class_number(text) != NO_LABEL for text in texts)


def _texts(indexes: Iterable[Index]) -> set[str]:
    return {text for index in indexes for text in index.classes["class"]}


def _numbering(texts: set[str], trained: Callable[[], set[str]]) -> tuple[list[str], dict[str, int]]:
    """The classes, and the number of each text that has one."""
    if not _are_names(texts):
        numbers = {text: number for text in texts if (number := class_number(text)) != NO_LABEL}
        return list(map(str, range(max(numbers.values(), default=-1) + 1))), numbers
    first = trained()
    if first.isdisjoint(texts) and not _are_names(first):
        first = set()
    classes = [
        text for own in (first, texts - first) for text in class_order(own) if _is_name(text) or text.isdecimal()
    ]
    if len(classes) > MAX_CLASSES:
        raise ShardError(f"The .cls fields name {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes, {name: number for number, name in enumerate(classes)}


def share_classes(indexes: Sequence[Index], training: Callable[[], Iterable[Index]]) -> None:
    """Give other programs' shards one list of classes, in place of the texts that each holds.

    Names are numbered first over the `training` shards, so that the parts of a set agree when they are opened apart.
    """
    classes, numbers = _numbering(_texts(indexes), lambda: _texts(training()))
    lost, example = 0, ""
    for index in indexes:
        texts, own = index.classes["class"], index.labels["class"]
        labels = np.array([*(numbers.get(text, NO_LABEL) for text in texts), NO_LABEL], np.int32)[own]
        if len(unusable := own[(own != NO_LABEL) & (labels == NO_LABEL)]):
            lost, example = lost + len(unusable), example or f"{texts[unusable[0]][:40]!r} in {index.file.name}"
        index.classes, index.labels = {"class": classes} if classes else {}, {"class": labels}
    if lost:
        message = "%d sample(s) have no label, since their .cls is no class number or name like the others': %s."
        logging.getLogger("streamvid").warning(message, lost, example)
