"""Reading shards' indexes, and checking that the shards belong together."""

import fnmatch
import json
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import ShardError
from streamvid.shards import format as fmt
from streamvid.shards import patterns, storage

NO_LABEL = -1
NUMBER_COLUMNS = (
    *("video_offset", "video_size", "json_offset", "json_size", "json_crc"),
    *("table_offset", "table_size", "table_crc", "frames", "milliseconds", "height", "width"),
)


class Location(NamedTuple):
    """All that is needed to read one sample, so that workers hold no index."""

    url: str
    source: str
    video_offset: int
    video_size: int
    json: fmt.Extent
    table: fmt.Extent


def _texts(values: list[str]) -> NDArray[np.bytes_]:
    """Strings as one array. Python objects would be copied into every forked worker that counts their references."""
    return np.array([value.encode(errors="surrogatepass") for value in values], np.bytes_)


@dataclass(eq=False)
class Index:
    """One shard's samples, column by column."""

    url: str
    stamp: fmt.Stamp
    dataset: str
    classes: dict[str, list[str]]
    sources: NDArray[np.bytes_]
    codecs: NDArray[np.bytes_]
    labels: dict[str, NDArray[np.int32]]
    splits: list[NDArray[np.bytes_]]  # One column for each fold.
    numbers: NDArray[np.int64]  # (samples, NUMBER_COLUMNS)

    def __len__(self) -> int:
        return len(self.sources)

    def column(self, name: str) -> NDArray[np.int64]:
        return self.numbers[:, NUMBER_COLUMNS.index(name)]

    def location(self, row: int) -> Location:
        values = self.numbers[row].tolist()
        source = self.sources[row].decode(errors="surrogatepass")
        return Location(self.url, source, values[0], values[1], fmt.Extent(*values[2:5]), fmt.Extent(*values[5:8]))

    @classmethod
    def from_json(cls, url: str, stamp: fmt.Stamp, fields: dict[str, Any]) -> "Index":
        index = cls(
            url,
            stamp,
            fields["dataset"],
            fields["classes"],
            _texts(fields["sources"]),
            _texts(fields["codecs"]),
            {name: np.array(fields["labels"][name], np.int32) for name in fields["classes"]},
            [_texts(fold) for fold in fields["splits"]],
            np.array([fields[name] for name in NUMBER_COLUMNS], np.int64).T,
        )
        if {len(index.numbers), *map(len, index.labels.values()), *map(len, index.splits)} != {len(index)}:
            raise ValueError("its columns differ in length")
        if any((column >= len(index.classes[name])).any() for name, column in index.labels.items()):
            raise ValueError("a label has no class")
        return index


def read_extent(file: storage.LocalFile, extent: fmt.Extent, what: str) -> bytes:
    if not (0 <= extent.size <= fmt.MAX_RECORD_BYTES and extent.offset >= 0):
        raise ShardError(f"{file.name}: {what} claims {extent.size:,} bytes; the limit is {fmt.MAX_RECORD_BYTES:,}.")
    data = file.read(extent.offset, extent.size)
    if len(data) != extent.size or zlib.crc32(data) != extent.crc:
        raise ShardError(
            f"{file.name}: {what} fails its checksum, so the shard is damaged or was replaced. Copy it again."
        )
    return data


def read_index(url: str) -> Index:
    file = storage.open_file(url)
    size, start = file.size(), file.read(0, fmt.HEADER_BYTES)
    if not size:
        raise ShardError(f"{file.name} is empty. Copy the shard again.")
    if not fmt.has_header(start):
        raise ShardError(f"{file.name} is damaged, or is not a streamvid shard.")
    header = fmt.parse_header(start, file.name)
    if size != header.size:
        raise ShardError(
            f"{file.name} ends at byte {size:,} but its index lists {header.size:,}. Copy the shard again."
        )
    text = read_extent(file, header.index_extent, "the index")
    try:
        return Index.from_json(url, header.stamp, json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ShardError(f"{file.name} has an index that is not valid ({error}). Pack it again.") from None


def _check_together(indexes: list[Index]) -> None:
    first_of_family: dict[str, Index] = {}
    by_stamp: dict[fmt.Stamp, Index] = {}
    for index in indexes:
        # Shards whose names differ only in their last number are meant to be one set.
        first = first_of_family.setdefault(re.sub(r"\d+(?=\D*$)", "", index.url), index)
        if first.stamp.set_id != index.stamp.set_id:
            raise ShardError(f"{first.url} and {index.url} come from different packs. Copy or pack them again.")
        if (twin := by_stamp.setdefault(index.stamp, index)) is not index:
            raise ShardError(f"{twin.url} and {index.url} are the same shard, number {index.stamp.number} of its set.")
        if index.classes != indexes[0].classes:
            raise ShardError(f"{indexes[0].url} and {index.url} have different classes. Pack them together.")


def _check_globs_missed_nothing(indexes: list[Index], globs: list[str]) -> None:
    """A glob cannot tell that a shard is gone, but the others of its set can."""
    present = {(index.stamp.set_id, index.stamp.number) for index in indexes}
    for index in {index.stamp.set_id: index for index in indexes}.values():
        set_id, number, shards = index.stamp
        folder = index.url.removesuffix(fmt.shard_name(number, shards))
        for other in range(min(shards, patterns.MAX_SHARDS) if folder != index.url else 0):
            url = folder + fmt.shard_name(other, shards)
            if (set_id, other) not in present and any(fnmatch.fnmatchcase(url, glob) for glob in globs):
                raise ShardError(
                    f"{url} is missing from a set of {shards} shards. Copy it, or name the others by range."
                )


def read_indexes(shards: patterns.Patterns) -> list[Index]:
    """The indexes of the shards that a pattern names, checked against one another."""
    indexes: list[Index] = []
    for url in patterns.expand(shards):
        try:
            index = read_index(url)
        except ShardError as error:
            if indexes and (last := indexes[-1].stamp).number == last.shards - 1 and not os.path.lexists(url):
                raise ShardError(f"{error} The set ends with {PurePosixPath(indexes[-1].url).name}.") from None
            raise
        if indexes and index.classes == indexes[0].classes:
            index.classes = indexes[0].classes
        indexes.append(index)
    _check_together(indexes)
    _check_globs_missed_nothing(indexes, [name for name, is_glob in patterns.globs(shards) if is_glob])
    return indexes
