"""What a run learns from and what it leaves out, so that a mistake in the labels shows before training."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

import streamvid as sv
from streamvid.cli import printable

_NAMED = 12


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def class_counts(data: sv.Dataset) -> dict[str, dict[str, int]]:
    """For each label, the rows of each of its classes."""
    counts = {}
    for label, names in data.label_classes.items():
        column = data.labels[label]
        counts[label] = dict(zip(names, np.bincount(column[column >= 0], minlength=len(names)).tolist(), strict=True))
    return counts


def absent_classes(data: sv.Dataset) -> dict[str, list[str]]:
    return {label: [name for name, n in counts.items() if not n] for label, counts in class_counts(data).items()}


def require_a_choice(data: sv.Dataset) -> None:
    """Raise unless some label has two classes among the training videos."""
    present = [[name for name, n in counts.items() if n] for counts in class_counts(data).values()]
    if not any(present):
        raise sv.InputError("The training videos have no labels. Pack them from class folders, or with --annotations.")
    if max(map(len, present)) < 2:
        only = " ".join(names[0] for names in present if names)
        raise sv.InputError(
            f"The training videos have only one class, {only!r}, so there is nothing to tell "
            f"apart. Add videos of another, or check the labels and splits. {' '.join(_left_out(data))}".rstrip()
        )


def _counted(counts: Mapping[str, int]) -> list[str]:
    return [f"{name} ({count:,})" for name, count in counts.items()]


def _left_out(data: sv.Dataset) -> list[str]:
    unused = {name: count for name, count in data.splits.items() if name not in ("train", "val")}
    if unsplit := len(data.subset(None)) - sum(data.splits.values()):
        unused["no split"] = unsplit
    lists = {"Not used in this run": _counted(unused), "Columns taken as fields, not as labels": list(data.rows.fields)}
    return [f"{title}: {some(names)}." for title, names in lists.items() if names]


def summary(data: sv.Dataset) -> str:
    """One line about the training videos."""
    parts, absent = [], absent_classes(data)
    for label, counts in class_counts(data).items():
        present = _counted({name: counts[name] for name in sorted(counts, key=lambda n: -counts[n]) if counts[name]})
        if len(present) > _NAMED:
            present = [f"{len(present):,} classes", f"from {present[0]} down to {present[-1]}"]
        if unlabelled := len(data) - sum(counts.values()):
            present.append(f"no label ({unlabelled:,})")
        parts.append(f"Training videos by {label}: {', '.join(present)}.")
        if absent[label]:
            parts.append(f"No training video: {some(absent[label])}.")
    return printable(" ".join(parts + _left_out(data)))


def seen_rows(data: sv.Dataset, trained_on: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows whose video, or the file that it was made from, has one of these content ids."""
    return np.flatnonzero(np.isin(data.contents, trained_on).any(1))


def overlap(data: sv.Dataset, seen: NDArray[np.int64], trained_on: NDArray[np.int64], *, same_set: bool = False) -> str:
    """A message about these rows of a held-out split, with the remedies that fit its kind of data.

    `same_set` says that the training videos come from the same shards.
    """
    is_cut = data.rows.spans is not None or not np.isin(data.contents[seen, 0], trained_on).all()
    is_made = any(data.split in index.made_splits for index in data.rows.videos.indexes)
    remedies = [
        "Spans, cuts and resized copies of a recording count as one video, so give each recording one split."
        if is_cut
        else "Copies count as one video under any name, so keep each in one split."
    ]
    if is_made and not same_set:
        remedies.append(
            "Since pack made this split, use the shards that were trained from, or pack with --keep-splits set to them."
        )
    return printable(
        f"{len(seen):,} of the {len(data):,} videos of the split {data.split} ({len(seen) / len(data):.1%}) "
        f"{'are also training videos' if same_set else 'were trained on'}, "
        f"such as {data.location(seen[0]).source}, so its score is too high. {' '.join(remedies)}"
    )
