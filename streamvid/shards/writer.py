"""Writing one shard."""

import contextlib
import io
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from streamvid.errors import ShardError
from streamvid.shards import format as fmt
from streamvid.shards.content import content_from_checksums
from streamvid.shards.index import CONTENT_COLUMNS, NO_LABEL, NUMBER_COLUMNS


@dataclass(frozen=True)
class Sample:
    """What is known about a video apart from its content."""

    source: str  # Its path below the packed folder, with "/".
    labels: Mapping[str, int] = field(default_factory=dict)  # Class numbers, by label name.
    splits: tuple[str, ...] = ()  # Its split in each fold; "" where it has none.
    metadata: Mapping[str, Any] = field(default_factory=dict)


class VideoFacts(NamedTuple):
    """A video's stored frame table, and the summary of it that the index repeats."""

    table: bytes
    frames: int
    milliseconds: int
    height: int
    width: int
    codec: str


def block_checksums(video: BinaryIO) -> bytes:
    video.seek(0)
    return np.array([zlib.crc32(block) for block in iter(lambda: video.read(fmt.BLOCK_BYTES), b"")], "<u4").tobytes()


class ShardFile:
    """A shard being written. It has no valid header, and so cannot be mistaken for whole, until `finish`.

    `history` holds the index's `extends` and `made_splits`.
    """

    def __init__(
        self, path: Path, number: int, *, dataset: str, classes: Mapping[str, Sequence[str]], **history: Sequence[str]
    ) -> None:
        self.path, self._number, self._dataset, self._classes = path, number, dataset, classes
        self._history = {name: list(values) for name, values in history.items() if values}
        self._samples: list[Sample] = []
        self._codecs: list[str] = []
        self._rows: list[tuple[int, ...]] = []
        self._file = path.open("wb")
        # The tar object only frames members in `_file`, which `abandon` closes.
        self._tar = tarfile.TarFile(fileobj=self._file, mode="w", format=tarfile.GNU_FORMAT, copybufsize=1 << 20)
        self._add_bytes(fmt.HEADER_NAME, b" " * tarfile.BLOCKSIZE)

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def size(self) -> int:
        return self._tar.offset

    def _add_member(self, name: str, content: BinaryIO) -> tuple[int, int]:
        info = tarfile.TarInfo(name)
        info.size = content.seek(0, os.SEEK_END)
        content.seek(0)
        self._tar.addfile(info, content)
        return self._tar.offset - -(-info.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE, info.size

    def _add_bytes(self, name: str, data: bytes) -> fmt.Extent:
        if len(data) > fmt.MAX_RECORD_BYTES:
            raise ShardError(f"{name} would be over the limit of {fmt.MAX_RECORD_BYTES:,} bytes. Use more shards.")
        return fmt.Extent(*self._add_member(name, io.BytesIO(data)), zlib.crc32(data))

    @contextlib.contextmanager
    def undoing_errors(self) -> Iterator[None]:
        """After an error in the block, the shard is as it was before it."""
        size, count = self.size, len(self._samples)
        try:
            yield
        except Exception:
            self._tar.offset = self._file.seek(size)
            self._file.truncate()
            del self._samples[count:], self._codecs[count:], self._rows[count:]
            raise

    def add(
        self, sample: Sample, video: BinaryIO, extension: str, facts: VideoFacts, source_content: int | None = None
    ) -> None:
        """`source_content` is the content id of the file that `video` was made from, if that is another."""
        # Keys are numbers, since webdataset ends a key at its first dot and would merge `a.1.mp4` with `a.2.mp4`.
        key = f"{self._number:03d}-{len(self._samples):06d}"
        extension = extension.lower() if re.fullmatch(r"(?!json$)[a-z0-9]{1,8}", extension.lower()) else "video"
        description = {
            "source": sample.source,
            "labels": dict(sample.labels),
            "classes": {name: self._classes[name][value] for name, value in sample.labels.items()},
            "splits": sample.splits,
            "frames": facts.frames,
            "metadata": dict(sample.metadata),
        }
        text = json.dumps(description).encode()
        video_range = self._add_member(f"{key}.{extension}", video)
        json_extent = self._add_bytes(f"{key}.json", text)
        checksums = block_checksums(video)
        table_extent = self._add_bytes(f"{fmt.HIDDEN}{key}.table", checksums + facts.table)
        content = content_from_checksums(video_range[1], checksums)
        summary = facts.frames, facts.milliseconds, facts.height, facts.width
        self._rows.append((*video_range, *json_extent, *table_extent, *summary, content, source_content or content))
        self._samples.append(sample)
        self._codecs.append(facts.codec)

    def finish(self, stamp: fmt.Stamp) -> fmt.Header:
        samples = self._samples
        folds = max((len(sample.splits) for sample in samples), default=0)
        index: dict[str, Any] = {
            "dataset": self._dataset,
            "classes": {name: list(names) for name, names in self._classes.items()},
            "sources": [sample.source for sample in samples],
            "codecs": self._codecs,
            "labels": {name: [sample.labels.get(name, NO_LABEL) for sample in samples] for name in self._classes},
            "splits": [["".join(sample.splits[fold : fold + 1]) for sample in samples] for fold in range(folds)],
            **{name: [row[i] for row in self._rows] for i, name in enumerate((*NUMBER_COLUMNS, *CONTENT_COLUMNS))},
            **self._history,
        }
        if any(sample.metadata for sample in samples):
            text = json.dumps([dict(sample.metadata) for sample in samples], separators=(",", ":")).encode()
            index["metadata"] = (
                self._add_bytes(fmt.METADATA_NAME, text) if len(text) <= fmt.MAX_METADATA_BYTES else None
            )
        extent = self._add_bytes(fmt.INDEX_NAME, json.dumps(index, separators=(",", ":")).encode())
        self._tar.close()
        header = fmt.Header(stamp, self._file.tell(), extent)
        self._file.close()
        write_header(self.path, header)
        return header

    def abandon(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the last bytes cannot be flushed.
            self._file.close()
        self.path.unlink(missing_ok=True)


def write_header(path: Path, header: fmt.Header) -> None:
    """Stamp a complete shard, and wait until it is on disk."""
    with path.open("r+b") as file:
        file.seek(tarfile.BLOCKSIZE)
        file.write(header.to_text())
        file.flush()
        os.fsync(file.fileno())
