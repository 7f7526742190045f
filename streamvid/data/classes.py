"""Numbering a dataset's classes as another's are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamvid.data.rows import Rows
from streamvid.errors import InputError, InputTypeError
from streamvid.labels import class_numbers
from streamvid.shards.index import NO_LABEL
from streamvid.video.sequence import warn_once

Classes = Sequence[str] | Mapping[str, Sequence[str]]


def by_label(classes: Classes) -> dict[str, list[str]]:
    """What a user passed as `classes`."""
    given = classes if isinstance(classes, Mapping) else {"class": classes}
    for names in given.values():
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise InputTypeError("classes must be a list of names, such as train.classes, or a dict of such lists.")
        if len(set(names)) < len(names):
            raise InputError("classes holds a name twice. Give each class once.")
    return {label: list(names) for label, names in given.items() if names}


def pinned(rows: Rows, given: Mapping[str, list[str]]) -> Rows:
    """With these classes first. Where the rows have only numbers and these are names, they name the numbers."""
    classes, labels = dict(rows.classes), dict(rows.labels)
    for label, names in given.items():
        own, classes[label] = classes.get(label, []), list(names)
        if own == list(map(str, range(len(own)))) and not any(map(str.isdecimal, names[:1])):
            if len(own) > len(names):
                raise InputError(f"The class numbers run to {len(own) - 1:,}, but classes has {len(names):,} name(s).")
            own = names
        numbers = np.array([*class_numbers(classes[label], own), NO_LABEL], np.int32)
        labels[label] = numbers[labels.get(label, np.full(len(rows), NO_LABEL))]
        if others := classes[label][len(names) :]:
            warn_once(
                f"{len(others):,} class(es), such as {others[0]!r}, are not in classes=, and are numbered after it."
            )
    return replace(rows, classes=classes, labels=labels, pinned=tuple(given))


def tell_of_own_numbers(place: str, names: Collection[str]) -> None:
    """For classes that were numbered with no training video in sight."""
    if not all(map(str.isdecimal, names)):
        warn_once(
            f"The classes of {place} are numbered from held-out videos alone, so a training set that is opened apart "
            "may give them other numbers. Make them agree with sv.Dataset(..., classes=train.classes)."
        )
