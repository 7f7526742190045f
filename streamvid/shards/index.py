"""One shard's index, in memory."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import ShardError
from streamvid.shards import format as fmt
from streamvid.storage.files import Storage, StoredFile

NO_LABEL = -1
EMPTY = fmt.Extent(0, 0, 0)
NUMBER_COLUMNS = (
    *("video_offset", "video_size", "json_offset", "json_size", "json_crc"),
    *("table_offset", "table_size", "table_crc", "frames", "milliseconds", "height", "width"),
)
CONTENT_COLUMNS = ("content", "source_content")  # Of the stored bytes, and of the file that they were made from.


class Location(NamedTuple):
    """All that is needed to read one sample, so that workers hold no index."""

    file: StoredFile
    source: str
    video_offset: int
    video_size: int
    json: fmt.Extent | None = None  # None, like `table`, for a video that streamvid did not pack.
    table: fmt.Extent | None = None
    fields: bytes = b"{}"  # For such a video: JSON that gives the extents of its text fields.

    @property
    def name(self) -> str:
        """For messages."""
        return self.file.name if self.video_size == self.file.size else f"{self.file.name}: {self.source}"


def open_loose(path: Path, storage: Storage) -> StoredFile:
    """A video that was not packed. A link to nothing is a bad video, as an empty file is, and no fault of the store."""
    if path.is_symlink() and not path.exists():
        return storage.in_memory(f"{path} (a link to nothing)", b"")
    return storage.open(str(path))


def texts(values: list[str]) -> NDArray[np.bytes_]:
    """Strings as one array. Python objects would be copied into every forked worker that counts their references."""
    if max(map(len, values), default=0) * len(values) > 4 * fmt.MAX_RECORD_BYTES:
        raise ValueError("its names are too long")
    return np.array([value.encode(errors="surrogatepass") for value in values], np.bytes_)


@dataclass(eq=False)
class Index:
    """Samples, column by column. Without a stamp, they were not packed by streamvid, and their sizes are unknown."""

    file: StoredFile  # The shard or, for loose videos, their folder.
    stamp: fmt.Stamp | None
    dataset: str
    classes: dict[str, list[str]]
    sources: NDArray[np.bytes_]
    codecs: NDArray[np.bytes_]
    labels: dict[str, NDArray[np.int32]]
    splits: list[NDArray[np.bytes_]]  # One column for each fold.
    numbers: NDArray[np.int64]  # (samples, NUMBER_COLUMNS)
    fields: NDArray[np.bytes_] | None  # Only in other programs' shards.
    contents: NDArray[np.int64] | None  # (samples, CONTENT_COLUMNS), from format 2 on.
    # Where all samples' metadata stands together; EMPTY if they have none, and None if only each sample has its own.
    metadata: fmt.Extent | None = None
    extends: tuple[str, ...] = ()  # In a shard that was added to a set: the ids that the set had before.
    made_splits: tuple[str, ...] = ()  # Those that `pack` chose itself. Format 1 does not say.
    follows_training: bool = False  # Without a stamp: whether training videos were found to number the classes by.

    def __len__(self) -> int:
        return len(self.sources)

    def column(self, name: str) -> NDArray[np.int64]:
        return self.numbers[:, NUMBER_COLUMNS.index(name)]

    def splits_in(self, fold: int) -> NDArray[np.bytes_]:
        """Each sample's split in a fold, counting from 1; empty where it has none."""
        return self.splits[fold - 1] if fold <= len(self.splits) else np.zeros(len(self), "S1")

    def location(self, row: int) -> Location:
        values, source = self.numbers[row].tolist(), self.sources[row].decode(errors="surrogatepass")
        if self.stamp is not None:
            return Location(self.file, source, values[0], values[1], fmt.Extent(*values[2:5]), fmt.Extent(*values[5:8]))
        if self.fields is not None:
            return Location(self.file, source, values[0], values[1], fields=bytes(self.fields[row]))
        video = open_loose(Path(self.file.url, source), self.file.storage)
        return Location(video, source, 0, video.size)

    @classmethod
    def from_json(cls, file: StoredFile, stamp: fmt.Stamp | None, fields: dict[str, Any]) -> "Index":
        if stamp is None:
            count = len(fields["sources"])
            fields = {**dict.fromkeys(NUMBER_COLUMNS, [0] * count), "codecs": [""] * count, **fields}
        together = fields.get("metadata", EMPTY if "content" in fields or not stamp else None)
        together = None if "fields" in fields else together
        index = cls(
            file,
            stamp,
            fields["dataset"],
            fields["classes"],
            texts(fields["sources"]),
            texts(fields["codecs"]),
            {name: np.array(fields["labels"][name], np.int32) for name in fields["classes"]},
            [texts(fold) for fold in fields["splits"]],
            np.array([fields[name] for name in NUMBER_COLUMNS], np.int64).T,
            texts(fields["fields"]) if "fields" in fields else None,
            np.array([fields[name] for name in CONTENT_COLUMNS], np.int64).T if "content" in fields else None,
            fmt.Extent(*map(int, together)) if together else None,
            tuple(map(str, fields.get("extends", ()))),
            tuple(map(str, fields.get("made_splits", ()))),
        )
        columns = [index.numbers, *index.labels.values(), *index.splits, index.contents]
        if any(column is not None and len(column) != len(index) for column in columns):
            raise ValueError("its columns differ in length")
        if any((column >= len(index.classes[name])).any() for name, column in index.labels.items()):
            raise ValueError("a label has no class")
        if stamp and ((index.numbers < 0).any() or (index.column("video_size") > file.size).any()):
            raise ValueError("a range lies outside the shard")
        return index


def read_extent(file: StoredFile, extent: fmt.Extent, what: str) -> bytes:
    if not (0 <= extent.size <= fmt.MAX_RECORD_BYTES and extent.offset >= 0):
        raise ShardError(f"{file.name}: {what} claims {extent.size:,} bytes; the limit is {fmt.MAX_RECORD_BYTES:,}.")
    for fresh in False, True:
        data = file.read(extent.offset, extent.size, fresh=fresh)
        if len(data) == extent.size and zlib.crc32(data) == extent.crc:
            return data
    raise ShardError(f"{file.name}: {what} fails its checksum, so the shard is damaged or was replaced. Copy it again.")
