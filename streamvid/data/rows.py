"""The table that a Dataset is a view of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.data.videos import Ints, Videos
from streamvid.errors import InputError, ShardError, require_type
from streamvid.labels import class_numbers
from streamvid.shards import Index
from streamvid.shards.index import NO_LABEL

MAX_ROWS = 200_000_000
WHOLE = -1  # In place of a span's stop.
AS_STORED = Ellipsis  # In place of a field's value.


def require_few_enough(count: float) -> None:
    if count > MAX_ROWS:
        raise InputError(f"That makes {count:,.0f} rows; the limit is {MAX_ROWS:,}.")


@dataclass(frozen=True, eq=False)
class Rows:
    """Each array has one entry for each row."""

    videos: Videos
    ids: Ints  # Among `videos`.
    splits: NDArray[np.bytes_]
    classes: dict[str, list[str]]
    labels: dict[str, NDArray[np.int32]]
    spans: Ints | None = None  # (rows, 2): the first frame, and the one after the last.
    fields: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)  # What lists have added or replaced.
    weights: NDArray[np.float64] | None = None  # Of any sum.
    size: int | None = None  # Of a weighted epoch, if it is not the number of rows.

    @classmethod
    def of(cls, indexes: list[Index], fold: int) -> "Rows":
        videos, classes = Videos(indexes), indexes[0].classes
        labels = {name: np.concatenate([index.labels[name] for index in indexes]) for name in classes}
        return cls(
            videos, np.arange(len(videos)), np.concatenate([i.splits_in(fold) for i in indexes]), classes, labels
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def epoch_size(self) -> int:
        return self.size or len(self)

    def take(self, rows: NDArray[Any]) -> "Rows":
        return replace(
            self,
            ids=self.ids[rows],
            splits=self.splits[rows],
            labels={name: column[rows] for name, column in self.labels.items()},
            spans=None if self.spans is None else self.spans[rows],
            fields={name: column[rows] for name, column in self.fields.items()},
            weights=None if self.weights is None else self.weights[rows],
        )

    def split_sizes(self) -> dict[str, int]:
        names, counts = np.unique(self.splits, return_counts=True)
        return {name.decode(): int(count) for name, count in zip(names, counts, strict=True) if name}

    def in_splits(self, names: Sequence[str]) -> "Rows":
        """The rows of these splits, each of which must have some."""
        chosen = np.zeros(len(self), bool)
        for name in names:
            require_type(str, "a name or a list of names", split=name)
            own = self.splits == name.encode(errors="surrogatepass")
            if not name or not own.any():
                raise self._lacking(name)
            chosen |= own
        return self.take(chosen)

    def _lacking(self, split: str) -> ShardError:
        sizes, first = self.split_sizes(), self.videos.indexes[0]
        if not sizes and not first.stamp:
            return ShardError(
                f"Plain videos have no split {split!r} unless a folder is named so. "
                "Pack them, which makes splits: python -m shards_tool pack FOLDER"
            )
        known = ", ".join(f"{name} ({count})" for name, count in sizes.items()) or "none"
        where = "The shards" if len(self) == len(self.videos) else "These rows of the shards"
        remedy = " Choose among these, or put train, val or test in the shards' names or folders."
        return ShardError(
            f"{where} at {first.file.name} have no videos in the split {split!r}. Their splits: {known}."
            + (remedy if first.fields is not None else "")
        )

    def divided(self, parents: Ints, spans: Ints | None) -> "Rows":
        """A row for each of `parents`, with these spans. A row's weight is shared among those that it becomes."""
        rows = self.take(parents)
        weights = None if rows.weights is None else rows.weights / np.bincount(parents)[parents]
        return replace(rows, spans=spans, weights=weights)

    def spans_or_whole(self) -> Ints:
        return np.tile(np.array([0, WHOLE]), (len(self), 1)) if self.spans is None else self.spans

    def frame_ranges(self) -> Ints:
        """The spans, with every stop known."""
        ranges = self.spans_or_whole().copy()
        whole = ranges[:, 1] == WHOLE
        ranges[whole, 1] = self.videos.fact("frames", self.ids[whole])
        return ranges

    def second_ranges(self) -> NDArray[np.float64]:
        """When each row starts and ends, from its video's first frame."""
        spans, seconds = self.spans_or_whole(), np.zeros((len(self), 2))
        whole, parts = np.flatnonzero(spans[:, 1] == WHOLE), np.flatnonzero(spans[:, 1] != WHOLE)
        seconds[whole, 1] = self.videos.fact("milliseconds", self.ids[whole]) / 1000
        for places, times in self.videos.times(self.ids[parts]):
            seconds[parts[places]] = times[spans[parts[places]]]
        return seconds


def joined(parts: Sequence[Rows]) -> Rows:
    """One after the other, with no weights. Classes merge by name."""
    require_few_enough(sum(map(len, parts)))
    stores = list({id(part.videos): part.videos for part in parts}.values())
    offsets = dict(zip(map(id, stores), np.cumsum([0, *map(len, stores)]), strict=False))
    classes: dict[str, list[str]] = {name: [] for part in parts for name in part.classes}

    def renumbered(part: Rows, name: str) -> NDArray[np.int32]:
        if name not in part.labels:
            return np.full(len(part), NO_LABEL, np.int32)
        return np.array([*class_numbers(classes[name], part.classes[name]), NO_LABEL], np.int32)[part.labels[name]]

    def values(part: Rows, name: str) -> NDArray[np.object_]:
        return part.fields[name] if name in part.fields else np.full(len(part), AS_STORED)

    has_spans = any(part.spans is not None for part in parts)
    return Rows(
        stores[0] if len(stores) == 1 else Videos([index for store in stores for index in store.indexes]),
        np.concatenate([part.ids + offsets[id(part.videos)] for part in parts]),
        np.concatenate([part.splits for part in parts]),
        classes,
        {name: np.concatenate([renumbered(part, name) for part in parts]) for name in classes},
        np.concatenate([part.spans_or_whole() for part in parts]) if has_spans else None,
        {
            name: np.concatenate([values(part, name) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.fields)
        },
    )
