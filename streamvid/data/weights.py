"""Weights of rows, and the samples that they give in each epoch."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.data.rows import Rows
from streamvid.data.values import as_array
from streamvid.data.videos import Ints
from streamvid.errors import InputError, InputTypeError, require_positive
from streamvid.sampling import generator

MAX_EPOCH = 10**12


def checked_weights(weights: Any, count: int, name: str, each: str) -> NDArray[np.float64]:
    """Scaled so that the largest is 1."""
    values = as_array(weights)
    if values.dtype.kind not in "biuf":
        raise InputTypeError(f"{name} must be numbers, one for each {each}.")
    if values.shape != (count,):
        raise InputError(f"{name} must be one number for each {each}, so {count:,}, and not of shape {values.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        raise InputError(f"{name} cannot be negative, infinite or missing, but {each} {bad[0]} has {values[bad[0]]}.")
    if not values.any():
        raise InputError(f"{name} are all zero, so there is nothing to draw.")
    return values.astype(np.float64) / values.max()


def checked_size(size: Any) -> int | None:
    if size is None:
        return None
    require_positive(size=size)
    if size > MAX_EPOCH:
        raise InputError(f"An epoch of {size:,} samples is over the limit of {MAX_EPOCH:,}.")
    return int(size)


def shares_of(rows: Rows) -> NDArray[np.float64]:
    """Each row's share of an epoch."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return weights / weights.sum()


def _classes(rows: Rows) -> Ints:
    """A number for each row's class or, where there are several labels and none is "class", for its combination."""
    groups = np.zeros(len(rows), np.int64)
    for name in ["class"] if "class" in rows.labels else rows.labels:
        groups = np.unique(groups * (len(rows.classes[name]) + 1) + rows.labels[name] + 1, return_inverse=True)[1]
    return groups


def weighted(rows: Rows, weights: Any, size: Any) -> Rows:
    """The new weights multiply any earlier ones."""
    before = shares_of(rows)
    if not isinstance(weights, str):
        after = before * checked_weights(weights, len(rows), "The weights", "row")
    elif weights != "balanced":
        raise InputError(
            f"The weights must be 'balanced' or an array, not {weights!r}. A field's is data.column(name)."
        )
    elif not any((column >= 0).any() for column in rows.labels.values()):
        raise InputError("The dataset has no labels to balance. Give it some with annotate, or pass an array.")
    else:
        totals = np.bincount(groups := _classes(rows), before)
        after = before / np.where(totals > 0, totals, 1)[groups]
    return replace(rows, weights=after, size=checked_size(size) or rows.size)


class Draws:
    """Which row each sample of an epoch is. A row comes as often as its weight says, rounded up or down at random."""

    def __init__(self, rows: Rows, seed: int, shuffle: bool) -> None:
        self._rows, self._seed, self._shuffle = rows, seed, shuffle
        self._ends: dict[int, Ints] = {}  # For the latest epochs: the samples up to and with each row.

    def _counts(self, epoch: int) -> Ints:
        rows, rng = self._rows, generator(self._seed, epoch, 0, "weights")
        expected = shares_of(rows) * rows.epoch_size
        counts = np.floor(expected * (1 + 1e-13)).astype(np.int64)
        if (left := rows.epoch_size - int(counts.sum())) > 0:
            # Even steps through the remainders, with like rows together, give each class and part its share within one.
            order = np.lexsort(np.stack([rng.random(len(rows)), *rows.labels.values(), expected]))
            reach = np.maximum(expected - counts, 0)[order].cumsum()
            steps = np.minimum((np.arange(left) + rng.random()) * (reach[-1] / left), np.nextafter(reach[-1], 0))
            counts += np.bincount(order[reach.searchsorted(steps, "right")], minlength=len(rows))
        return counts

    def of(self, epoch: int, samples: list[int]) -> tuple[list[int], list[int]]:
        """The samples' rows, and the numbers that seed their draws. Those differ for each time that a row comes."""
        if self._rows.weights is None:
            return samples, samples
        epoch = epoch if self._shuffle else 0
        if epoch not in self._ends:
            self._ends = dict(list(self._ends.items())[-1:]) | {epoch: np.append(0, self._counts(epoch).cumsum())}
        rows = self._ends[epoch].searchsorted(samples, "right") - 1
        times = (samples - self._ends[epoch][rows]).tolist()
        return rows.tolist(), [row + time * len(self._rows) for row, time in zip(rows.tolist(), times, strict=True)]
