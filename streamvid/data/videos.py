"""The stored videos that a dataset's rows refer to, numbered through all their shards."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamvid.data.values import objects
from streamvid.errors import naming
from streamvid.machine import usable_cores
from streamvid.shards import Index, Location, read_contents, video_facts
from streamvid.shards.fields import read_fields, sample_fields
from streamvid.shards.index import NUMBER_COLUMNS
from streamvid.shards.recent import open_recent
from streamvid.video import FrameTable

Ints = NDArray[np.int64]
Result = TypeVar("Result")

FACTS = ("frames", "milliseconds", "height", "width")
_CONCURRENT_READS = 32


def open_named(location: Location) -> tuple[Any, FrameTable]:
    """A video and its table. An error names it."""
    with naming(location):
        return open_recent(location)


def read_table(location: Location) -> FrameTable:
    return open_named(location)[1]


class Videos:
    """Everything here takes and gives arrays that go by `ids`, the videos' numbers."""

    def __init__(self, indexes: list[Index]) -> None:
        self.indexes = indexes
        self._starts = np.cumsum([0, *map(len, indexes)])
        self._facts: dict[int, tuple[int, ...]] = {}  # Of videos that were not packed.
        self._fields: dict[int, dict[str, NDArray[np.object_]]] = {}  # By shard.
        self._has_own_fields = np.array([index.metadata is None for index in indexes])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fields": {}}

    def _shards(self, ids: Any) -> Any:
        return self._starts.searchsorted(ids, "right") - 1

    def _by_shard(self, ids: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """(shard, places in `ids`, rows in the shard)."""
        order = np.argsort(shards := self._shards(ids), kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            if len(places):
                yield (shard := int(shards[places[0]])), places, ids[places] - self._starts[shard]

    @property
    def is_remote(self) -> bool:
        return any(index.file.is_remote for index in self.indexes)

    def location(self, video: int) -> Location:
        shard = int(self._shards(video))
        return self.indexes[shard].location(video - self._starts[shard])

    def each(self, work: Callable[[Location], Result], ids: Sequence[int]) -> Iterator[Result]:
        """`work` on these videos, side by side."""
        with ThreadPoolExecutor(_CONCURRENT_READS if self.is_remote else usable_cores()) as pool:
            for first in range(0, len(ids), 8 * _CONCURRENT_READS):
                yield from pool.map(work, map(self.location, ids[first : first + 8 * _CONCURRENT_READS]))

    def sources(self) -> list[str]:
        return [source.decode(errors="surrogatepass") for index in self.indexes for source in index.sources.tolist()]

    def folders(self) -> list[Path | None]:
        """For each plain video, the folder that its source starts in."""
        own = (None if i.stamp or i.fields is not None else Path(os.path.abspath(i.file.url)) for i in self.indexes)  # noqa: PTH100
        return [folder for folder, index in zip(own, self.indexes, strict=True) for _ in range(len(index))]

    def stored(self, name: str, ids: Ints) -> Ints:
        """One of the indexes' NUMBER_COLUMNS. For videos that were not packed, FACTS are 0."""
        column = NUMBER_COLUMNS.index(name)
        return np.concatenate([index.numbers[:, column] for index in self.indexes])[ids]

    def fact(self, name: str, ids: Ints) -> Ints:
        """One of FACTS. Videos that were not packed are read for it."""
        values = self.stored(name, ids)
        if (is_unknown := self.stored("frames", ids) == 0).any():
            unread = [video for video in np.unique(ids[is_unknown]).tolist() if video not in self._facts]
            for video, table in zip(unread, self.each(read_table, unread), strict=True):
                self._facts[video] = tuple(getattr(video_facts(table), fact) for fact in FACTS)
            values[is_unknown] = [self._facts[video][FACTS.index(name)] for video in ids[is_unknown].tolist()]
        return values

    def times(self, ids: Ints) -> Iterator[tuple[Ints, NDArray[np.float64]]]:
        """For each video, its places in `ids`, and when each of its frames starts and the last one ends."""
        order = np.argsort(ids, kind="stable")
        videos, firsts = np.unique(ids[order], return_index=True)
        for places, table in zip(np.split(order, firsts[1:]), self.each(read_table, videos.tolist()), strict=False):
            yield places, np.append(table.seconds - table.seconds[0], table.duration_seconds)

    def contents(self, ids: Ints) -> Ints:
        found = np.zeros((len(ids), 2), np.int64)
        for shard, places, rows in self._by_shard(ids):
            found[places] = read_contents(self.indexes[shard], rows)
        return found

    def keep_own_fields(self, ids: Ints) -> NDArray[np.bool_]:
        """Whose fields take a read each, as in other programs' shards. The others' stand together in their shards."""
        return self._has_own_fields[self._shards(ids)]

    def _columns(self, shard: int) -> dict[str, NDArray[np.object_]]:
        if shard not in self._fields:
            index, columns = self.indexes[shard], {}
            if index.metadata and index.metadata.size:
                records = read_fields(index)
                names = dict.fromkeys(name for record in records for name in record)
                columns = {name: objects([record.get(name) for record in records]) for name in names}
            self._fields[shard] = columns
        return self._fields[shard]

    def _load_columns(self, shards: list[int]) -> None:
        if self.is_remote and len(unread := [shard for shard in shards if shard not in self._fields]) > 1:
            with ThreadPoolExecutor(_CONCURRENT_READS) as pool:
                list(pool.map(self._columns, unread))

    def fields(self, ids: Ints, only: str | None = None) -> dict[str, NDArray[np.object_]]:
        """Each field that any of these videos' shards has, or `only` that one. None is a missing value."""
        found: dict[str, NDArray[np.object_]] = {}

        def put(places: Any, fields: dict[str, Any]) -> None:
            for name in fields if only is None else fields.keys() & {only}:
                if name not in found:
                    found[name] = np.full(len(ids), None)
                found[name][places] = fields[name]

        shards = list(self._by_shard(ids))
        self._load_columns([shard for shard, _, _ in shards])
        for shard, places, rows in shards:
            put(places, {name: column[rows] for name, column in self._columns(shard).items()})
        alone = np.flatnonzero(self.keep_own_fields(ids))
        videos, uses = np.unique(ids[alone], return_inverse=True)
        own = videos.tolist()
        read = self.each(sample_fields, own) if self.is_remote else map(sample_fields, map(self.location, own))
        records = [record if only is None else {k: record[k] for k in record.keys() & {only}} for record in read]
        for place, use in zip(alone.tolist(), uses.tolist(), strict=True):
            put(place, records[use])
        return found
