"""A table of videos, or spans of them, with labels and fields."""

import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamvid import shards as shard_format
from streamvid.data import spans
from streamvid.data import weights as weighting
from streamvid.data.annotating import annotated
from streamvid.data.columns import column_of
from streamvid.data.fields import RowFields
from streamvid.data.rows import WHOLE, Rows, require_few_enough
from streamvid.data.values import as_indices
from streamvid.errors import (
    InputError,
    InputIndexError,
    InputTypeError,
    ShardError,
    require_above_zero,
    require_one_of,
    require_positive,
    require_type,
    require_whole,
)
from streamvid.shards import Location, foreign
from streamvid.storage import Patterns, Storage
from streamvid.storage.patterns import as_list

if TYPE_CHECKING:
    from streamvid.data.video import Video


class Dataset:
    """A table of rows: each is a video or a span of one, with labels and fields. Opening it decodes nothing.

    `select`, `annotate`, `windows`, `shots` and `weighted` each return another dataset, and leave this one as it is.

    Args:
        shards: A pattern (`<000..099>`, `{000..099}` or a glob), a folder of shards or of plain videos, a video, or
            a list of these. Shards may be URLs, and may come from any WebDataset writer.
        split: A name such as "train", "val" or "test", several names, or None for everything.
        fold: Which of the official splits of a dataset that has several, counting from 1.
        storage: How URLs are reached and cached.
        tone_map: Whether HDR videos are tone-mapped to BT.709. If not, loaders give their stored values.

    Raises:
        ShardError: A shard is missing or damaged, or the split has no videos.

    Example:
        >>> data = sv.Dataset("shards", split="train")
        >>> long = data.select(data.column("seconds") > 0.1)
        >>> long[0].read([0, 1], size=(32, 32)).shape
        torch.Size([2, 3, 32, 32])
    """

    rows: Rows

    def __init__(
        self,
        shards: Patterns,
        split: str | Sequence[str] | None = None,
        *,
        fold: int = 1,
        storage: Storage = Storage(),
        tone_map: bool = True,
    ) -> None:
        if isinstance(shards, Mapping):
            raise InputTypeError(
                "A Dataset takes no weights. Use sv.mix([sv.Dataset(a), sv.Dataset(b)], shares=[...])."
            )
        require_type(Storage, "an sv.Storage", storage=storage)
        require_whole(fold=fold)
        indexes = shard_format.read_indexes(shards, storage)
        folds = max(1, *(len(index.splits) for index in indexes))
        if not 1 <= fold <= folds:
            where = indexes[0].file.name
            raise ShardError(f"The shards at {where} have {folds} fold(s) of splits, so fold {fold} does not exist.")
        self.tone_map = tone_map
        self._show(Rows.of(indexes, fold), split)

    def _show(self, table: Rows, split: str | Sequence[str] | None) -> None:
        """Be these splits of a table. The rest is kept for `subset`."""
        names: Any = None if split is None else list(split) if isinstance(split, list | tuple | set) else [split]
        self._table, self._names, first = table, names, table.videos.indexes[0]
        self.rows = table if names is None else table.in_splits(names)
        self.split = None if names is None else "+".join(names)
        if not len(self):
            raise ShardError(f"The shards at {first.file.name} hold no videos.")
        if self.rows.weights is not None and not self.rows.weights.any():
            raise InputError("The weights of these rows are all zero, so there is nothing to draw.")

    @classmethod
    def _of(cls, table: Rows, split: str | Sequence[str] | None, tone_map: bool) -> "Dataset":
        data = cls.__new__(cls)
        data.tone_map = tone_map
        data._show(table, split)
        return data

    def with_rows(self, rows: Rows, split: str | None) -> "Dataset":
        """For the operations that shape a dataset. `split` is what the result is called in states and reports."""
        if not len(rows):
            raise InputError("That leaves the dataset with no rows.")
        data = self._of(rows, None, self.tone_map)
        data.split = split
        return data

    @classmethod
    def of_files(cls, paths: Sequence[str | os.PathLike[str]]) -> "Dataset":
        """Plain video files with no labels. Their names are never taken for patterns."""
        return cls._of(Rows.of([foreign.index_files(as_list(paths), Storage())], 1), None, True)

    def subset(self, split: str | Sequence[str] | None) -> "Dataset":
        """Another split, without reading the shards again.

        Annotations carry over. After `select`, `windows`, `weighted` or `mix`, it chooses among the resulting rows.
        """
        return self._of(self._table, split, self.tone_map)

    def select(self, rows: ArrayLike | slice) -> "Dataset":
        """Some of the rows.

        Args:
            rows: Indices, in any order and with repeats; a mask with one flag for each row; or a slice.

        Raises:
            InputError: An index is out of range, a mask has another length, or no row is left.

        Example:
            >>> len(sv.Dataset("shards").select([3, 0, 0]))
            3
        """
        count = len(self)
        chosen = as_indices(rows, count)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
            raise InputTypeError("select takes a list of indices, or a mask such as data.column('seconds') > 2.")
        if chosen.dtype == bool and len(chosen) != count:
            raise InputError(f"The mask has {len(chosen):,} flags, and the dataset {count:,} rows.")
        if chosen.dtype != bool:
            require_few_enough(len(chosen))
            if len(outside := chosen[(chosen < -count) | (chosen >= count)]):
                self._checked(outside[0])
            chosen = chosen.astype(np.int64, copy=False)
        return self.with_rows(self.rows.take(chosen), self.split)

    def annotate(self, file: str | os.PathLike[str], *, only: bool = False) -> "Dataset":
        """With the fields, labels, splits and spans of a list. Nothing is packed again.

        Args:
            file: CSV or JSON Lines, whose `path` names each row's video. `label` and `split` replace the stored ones.
                `start` and `end`, in seconds, make a span. All other columns are fields. A video that is listed
                several times becomes several rows.
            only: Whether to leave out the videos that the list does not name.

        Raises:
            InputError: The list names no video of the dataset, contradicts itself, or has a span past a video's end.

        Example:
            >>> data = sv.Dataset("shards")
            >>> _ = Path("notes.csv").write_text(f"path,score\\n{data[0].path},0.5\\n")
            >>> data.annotate("notes.csv").column("score")[:2]
            array([0.5, nan])
        """
        require_type(str | os.PathLike, "the path of a CSV or JSON Lines file", file=file)
        table = annotated(self._table, Path(file), only=bool(only))
        if self._names is None:
            return self.with_rows(table, self.split)
        return self._of(table, self._names, self.tone_map)

    def windows(
        self, length: float, hop: float | None = None, *, unit: Literal["frames", "seconds"] = "frames"
    ) -> "Dataset":
        """Each row as spans that slide along it. The last is moved back to end with the row.

        Args:
            length: Of a window. A shorter row gives one window.
            hop: From one window's start to the next. The default is `length`.
            unit: What both count.

        Raises:
            InputError: `length` or `hop` is not positive, or not whole while it counts frames.

        Example:
            >>> sv.Dataset("shards").select([0]).windows(4, hop=3).column("frames")
            array([4, 4, 4])
        """
        require_one_of(("frames", "seconds"), unit=unit)
        hop = length if hop is None else hop
        if unit == "frames":
            require_positive(length=length, hop=hop)
            return self.with_rows(spans.frame_windows(self.rows, int(length), int(hop)), self.split)
        require_above_zero(1e12, length=length, hop=hop)
        return self.with_rows(spans.second_windows(self.rows, length, hop), self.split)

    def shots(self) -> "Dataset":
        """Each row as a span for each of its shots, by the field `cut_seconds`, which `sv.score` measures.

        Raises:
            InputError: A row has no list of times in that field, as a video that could not be scored has not.

        Example:
            >>> _ = sv.score("shards", "scores.csv")
            >>> shots = sv.Dataset("shards").annotate("scores.csv").shots()
        """
        if "cut_seconds" not in self.row_fields.names:
            raise InputError("shots needs the field cut_seconds. Run `shards_tool score`, and annotate with its table.")
        cuts = self.column("cut_seconds").tolist()
        for number, times in enumerate(cuts):
            if not isinstance(times, list) or not all(isinstance(t, int | float) and 0 <= t < np.inf for t in times):
                raise InputError(
                    f"The cut_seconds of {self.location(number).source} are {times!r}, and no list of times. "
                    "Leave out the videos with no scores first: data.select(data.column('cuts') >= 0)."
                )
        return self.with_rows(spans.between_cuts(self.rows, cuts), self.split)

    def weighted(self, weights: ArrayLike | Literal["balanced"], size: int | None = None) -> "Dataset":
        """The same rows, which come in an epoch as often as their weights say.

        Args:
            weights: One number for each row, or "balanced" to give all classes equal shares. They multiply any
                that the rows have already.
            size: The samples in an epoch. The default leaves it as it is.

        Raises:
            InputError: A weight is negative or missing, or all are zero.

        Example:
            >>> sv.Dataset("shards").weighted("balanced", size=1000).epoch_size
            1000
        """
        return self.with_rows(weighting.weighted(self.rows, weights, size), self.split)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: int) -> "Video":
        """One row, to read frames from."""
        from streamvid.data.video import Video  # It imports torch, which packing does without.

        if isinstance(number, slice | list) or np.ndim(number):
            raise InputTypeError("data[i] takes one number. For several rows, use data.select(rows).")
        return Video.of_row(self, self._checked(number))

    def __repr__(self) -> str:
        kind = "videos" if self.rows.spans is None else "spans"
        weights = "" if self.rows.weights is None else f", {self.epoch_size} samples an epoch"
        return f"Dataset({len(self)} {kind} in {len(self.rows.videos.indexes)} shards, split={self.split!r}{weights})"

    @property
    def epoch_size(self) -> int:
        """The samples in an epoch: the number of rows, unless `weighted` or `mix` was given a size."""
        return self.rows.epoch_size

    @property
    def is_remote(self) -> bool:
        return self.rows.videos.is_remote

    @property
    def absent_shards(self) -> int:
        """How many shards were packed with these, but are not among them."""
        stamps = {index.stamp for index in self.rows.videos.indexes if index.stamp}
        return sum({stamp.set_id: stamp.shards for stamp in stamps}.values()) - len(stamps)

    @property
    def name(self) -> str:
        """The kind of dataset that was packed, such as "ucf101"."""
        return self.rows.videos.indexes[0].dataset

    @property
    def label_classes(self) -> dict[str, list[str]]:
        """The class names of each label, such as "class", or "verb" and "noun"."""
        return self.rows.classes

    @property
    def classes(self) -> list[str]:
        """The class names of the label "class", in the order of their numbers. Empty without that label."""
        return self.label_classes.get("class", [])

    @property
    def labels(self) -> dict[str, NDArray[np.int32]]:
        """Every row's class number under each label; -1 where it has none."""
        return self.rows.labels

    @functools.cached_property
    def splits(self) -> dict[str, int]:
        """How many rows `subset` finds in each split."""
        return self._table.split_sizes()

    @functools.cached_property
    def row_fields(self) -> RowFields:
        return RowFields(self.rows)

    @property
    def field_names(self) -> list[str]:
        """The names that `column` and `batch.fields` take as fields."""
        return list(self.row_fields.names)

    def column(self, name: str) -> NDArray[Any]:
        """An array with one value for each row.

        Args:
            name: A label, for its class numbers, with -1 for none. A field, for numbers with NaN for a missing one,
                or else objects with None. Or "path", "split", "seconds", "frames", "height", "width", and a
                row's "start" and "end" in seconds of its source.
                Videos that were not packed are read once for their sizes.

        Raises:
            InputKeyError: There is no such column.

        Example:
            >>> data = sv.Dataset("shards")
            >>> data.column("frames").shape == (len(data),)
            True
        """
        require_type(str, "the name of a field or label", name=name)
        return column_of(self.rows, self.row_fields, name)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the rows' videos, spans, order and weights. It stays the same when the shards move."""
        rows, content = self.rows, hashlib.sha256()
        for name in ("video_size", "json_crc", "table_crc"):
            content.update(rows.videos.stored(name, rows.ids).astype("<i8").tobytes())
        if rows.spans is not None:
            content.update(b"spans" + rows.spans.astype("<i8").tobytes())
        if rows.weights is not None:
            content.update(f"weights {rows.epoch_size}".encode() + weighting.shares_of(rows).astype("<f4").tobytes())
        return content.hexdigest()[:32]

    @functools.cached_property
    def contents(self) -> NDArray[np.int64]:
        """Two ids for every row, (rows, 2): of its video's stored bytes, and of the file that `pack` made that from.

        Copies share them, whatever they are called, and cuts of one recording share the second. Where the index
        has no ids, as in other programs' shards, a little of each video is read.
        """
        ids, uses = np.unique(self.rows.ids, return_inverse=True)
        return self.rows.videos.contents(ids)[uses]

    def _checked(self, number: Any) -> int:
        require_whole(number=number)
        if not -len(self) <= number < len(self):
            raise InputIndexError(f"There is no row {number} among {len(self):,}: the index is out of range.")
        return int(number) % len(self)

    def location(self, number: int) -> Location:
        """Where a row's video is stored."""
        return self.rows.videos.location(self.rows.ids[self._checked(number)])

    def span(self, number: int) -> slice:
        """A row's frames among those of its video."""
        if self.rows.spans is None:
            return slice(0, None)
        first, stop = self.rows.spans[self._checked(number)].tolist()
        return slice(first, None if stop == WHOLE else stop)

    def describe(self, number: int) -> dict[str, Any]:
        """One row's source, labels, class names and metadata."""
        description = shard_format.describe(self.location(number))
        labels = {name: int(column[number]) for name, column in self.labels.items() if column[number] >= 0}
        listed = {name: self.row_fields.read(np.array([number]), name)[name][0] for name in self.rows.fields}
        return description | {
            "labels": labels,
            "classes": {name: self.label_classes[name][n] for name, n in labels.items()},
            "metadata": description["metadata"] | listed,
        }
