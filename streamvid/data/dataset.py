"""A set of packed videos and their labels."""

import functools
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid import shards as shard_format
from streamvid.errors import InputIndexError, InputKeyError, ShardError, require_type, require_whole
from streamvid.shards import Index, Location, foreign
from streamvid.shards.index import NUMBER_COLUMNS
from streamvid.storage import Patterns, Storage
from streamvid.storage.patterns import as_list


class Dataset:
    """The videos of some shards. Opening it reads their indexes and decodes nothing.

    `shards` is a pattern (`<000..099>`, `{000..099}` or a glob), a folder of shards or of plain videos, or a list of
    these. Shards may be URLs, reached as `storage` says, and may come from any WebDataset writer. `split` is a
    name such as "train", "val" or "test", several names, or None for everything. `fold` chooses among the
    official splits of a dataset that has several, counting from 1. HDR videos are tone-mapped to BT.709, unless
    `tone_map` is false; loaders then give their stored values.
    """

    tone_map = True

    def __init__(
        self,
        shards: Patterns,
        split: str | Sequence[str] | None = None,
        *,
        fold: int = 1,
        storage: Storage = Storage(),
        tone_map: bool = True,
    ) -> None:
        require_type(Storage, "an sv.Storage", storage=storage)
        require_whole(fold=fold)
        self.tone_map = tone_map
        self._indexes, self._fold = shard_format.read_indexes(shards, storage), fold
        folds = max(1, *(len(index.splits) for index in self._indexes))
        if not 1 <= fold <= folds:
            raise ShardError(f"{self._where()} have {folds} fold(s) of splits, so fold {fold} does not exist.")
        self._select(split)

    def _where(self) -> str:
        return f"The shards at {self._indexes[0].file.name}"

    def _select(self, split: str | Sequence[str] | None) -> None:
        names: Any = None if split is None else list(split) if isinstance(split, list | tuple | set) else [split]
        for name in names or []:
            require_type(str, "a name or a list of names", split=name)
            if not self.splits and not self._indexes[0].stamp:
                raise ShardError(
                    f"Plain videos have no split {name!r} unless a folder is named so. "
                    "Pack them, which makes splits: python -m shards_tool pack FOLDER"
                )
            if name not in self.splits:
                known = ", ".join(f"{other} ({count})" for other, count in self.splits.items()) or "none"
                raise ShardError(f"{self._where()} have no videos in the split {name!r}. Their splits: {known}.")
        wanted = [name.encode() for name in names or []]
        self._rows = [
            np.arange(len(index)) if names is None else np.flatnonzero(np.isin(index.splits_in(self._fold), wanted))
            for index in self._indexes
        ]
        self._ends = np.cumsum([len(rows) for rows in self._rows])
        self.split = None if names is None else "+".join(names)
        if not len(self):
            raise ShardError(f"{self._where()} hold no videos.")

    @classmethod
    def _of(cls, indexes: list[Index], split: str | Sequence[str] | None, fold: int) -> "Dataset":
        data = cls.__new__(cls)
        data._indexes, data._fold = indexes, fold
        data._select(split)
        return data

    @classmethod
    def of_files(cls, paths: Sequence[str | os.PathLike[str]]) -> "Dataset":
        """Plain video files with no labels. Their names are never taken for patterns."""
        return cls._of([foreign.index_files(as_list(paths), Storage())], None, 1)

    def subset(self, split: str | Sequence[str] | None) -> "Dataset":
        """Another split of the same shards, without reading them again."""
        other = self._of(self._indexes, split, self._fold)
        other.tone_map = self.tone_map
        return other

    @property
    def is_remote(self) -> bool:
        return any(index.file.is_remote for index in self._indexes)

    @property
    def absent_shards(self) -> int:
        """How many shards were packed with these, but are not among them."""
        stamps = [index.stamp for index in self._indexes if index.stamp]
        return sum({stamp.set_id: stamp.shards for stamp in stamps}.values()) - len(stamps)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __repr__(self) -> str:
        return f"Dataset({len(self)} videos in {len(self._indexes)} shards, split={self.split!r})"

    @property
    def name(self) -> str:
        """The kind of dataset that was packed, such as "ucf101"."""
        return self._indexes[0].dataset

    @property
    def label_classes(self) -> dict[str, list[str]]:
        """The class names of each label, such as "class", or "verb" and "noun"."""
        return self._indexes[0].classes

    @property
    def classes(self) -> list[str]:
        """The class names of the label "class", in the order of their numbers. Empty without that label."""
        return self.label_classes.get("class", [])

    @functools.cached_property
    def splits(self) -> dict[str, int]:
        """How many videos the shards hold in each split of this fold."""
        names, counts = np.unique(np.concatenate([i.splits_in(self._fold) for i in self._indexes]), return_counts=True)
        return {name.decode(): int(count) for name, count in zip(names, counts, strict=True) if name}

    def _gather(self, columns: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([column[rows] for column, rows in zip(columns, self._rows, strict=True)])

    @functools.cached_property
    def labels(self) -> dict[str, NDArray[np.int32]]:
        """Every video's class number under each label; -1 where it has none."""
        return {name: self._gather([index.labels[name] for index in self._indexes]) for name in self.label_classes}

    def column(self, name: str) -> NDArray[np.int64]:
        """Every video's "frames", "milliseconds", "height", "width" or "video_size" in bytes; 0 if unknown."""
        if not isinstance(name, str) or name not in NUMBER_COLUMNS:
            raise InputKeyError(f"The dataset has no column {name!r}.")
        return self._gather([index.column(name) for index in self._indexes])

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the videos and their order. It stays the same when the shards move."""
        content = hashlib.sha256()
        for name in ("video_size", "json_crc", "table_crc"):
            content.update(self.column(name).astype("<i8").tobytes())
        return content.hexdigest()[:32]

    @functools.cached_property
    def contents(self) -> NDArray[np.int64]:
        """Two ids for every video, (videos, 2): of its stored bytes, and of the file that `pack` made it from.

        Copies share them, whatever they are called, and cuts of one recording share the second. Where the index
        has no ids, as in other programs' shards, a little of each video is read.
        """
        return np.concatenate(list(map(shard_format.read_contents, self._indexes, self._rows)))

    def location(self, number: int) -> Location:
        require_whole(number=number)
        if not 0 <= number < len(self):
            raise InputIndexError(f"There is no video {number} among {len(self)}.")
        shard = int(self._ends.searchsorted(number, "right"))
        return self._indexes[shard].location(self._rows[shard][number - self._ends[shard]])

    def describe(self, number: int) -> dict[str, Any]:
        """One video's source, labels, class names and metadata."""
        description = shard_format.describe(self.location(number))
        labels = {name: int(column[number]) for name, column in self.labels.items() if column[number] >= 0}
        return description | {
            "labels": labels,
            "classes": {name: self.label_classes[name][n] for name, n in labels.items()},
        }
