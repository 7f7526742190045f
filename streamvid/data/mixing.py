"""Several datasets as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from streamvid.data.dataset import Dataset
from streamvid.data.rows import joined
from streamvid.data.weights import checked_size, checked_weights, shares_of
from streamvid.errors import InputError, require_type


def mix(datasets: Sequence[Dataset], shares: ArrayLike | None = None, *, size: int | None = None) -> Dataset:
    """The rows of several datasets, one after the other. Classes merge by name, and the first set keeps its numbers.

    Args:
        datasets: Their own weights hold within their shares.
        shares: Each dataset's part of an epoch, in any unit. Without them, an epoch is one epoch of each.
        size: The samples in an epoch. The default is the sum of the datasets' epochs.

    Raises:
        InputError: A share is negative, all are zero, or the datasets differ in `tone_map`.

    Example:
        >>> train, val = sv.Dataset("shards", "train"), sv.Dataset("shards", "val")
        >>> sv.mix([train, val], shares=[0.8, 0.2], size=50).epoch_size
        50
    """
    require_type(list | tuple, "a list of datasets", datasets=datasets)
    if not datasets:
        raise InputError("mix needs at least one dataset.")
    for data in datasets:
        require_type(Dataset, "a list of sv.Dataset objects", datasets=data)
    if len({bool(data.tone_map) for data in datasets}) > 1:
        raise InputError("The datasets differ in tone_map. Open them alike.")
    parts = [data.rows for data in datasets]
    rows, sizes = joined(parts), [part.epoch_size for part in parts]
    if shares is not None or size is not None or any(part.weights is not None for part in parts):
        portions = checked_weights(sizes if shares is None else shares, len(parts), "The shares", "dataset")
        weights = np.concatenate([shares_of(part) * portion for part, portion in zip(parts, portions, strict=True)])
        is_sized = any(part.size for part in parts)
        rows = replace(rows, weights=weights, size=checked_size(size) or (sum(sizes) if is_sized else None))
    splits = {data.split for data in datasets}
    return datasets[0].with_rows(rows, splits.pop() if len(splits) == 1 else None)
