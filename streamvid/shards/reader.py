"""Reading one sample, with every byte checked."""

import io
import json
import zlib
from typing import Any

import numpy as np

from streamvid.errors import ShardError
from streamvid.shards import storage
from streamvid.shards.format import BLOCK_BYTES
from streamvid.shards.index import Location, read_extent


class _CheckedVideo(io.RawIOBase):
    """A video inside a shard, as a seekable file. Reads are widened to whole blocks and checked."""

    def __init__(self, file: storage.LocalFile, location: Location, checksums: bytes) -> None:
        self._file, self._location, self._checksums = file, location, np.frombuffer(checksums, "<u4")
        self._position = 0
        self._held_from, self._held = 0, memoryview(b"")

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._location.video_size)[whence], 0)
        return self._position

    def _fetch(self, start: int, stop: int) -> None:
        location, first = self._location, start // BLOCK_BYTES
        start, stop = first * BLOCK_BYTES, min(-(-stop // BLOCK_BYTES) * BLOCK_BYTES, location.video_size)
        data = memoryview(self._file.read(location.video_offset + start, stop - start))
        found = [zlib.crc32(data[at : at + BLOCK_BYTES]) for at in range(0, stop - start, BLOCK_BYTES)]
        if len(data) != stop - start or found != self._checksums[first : first + len(found)].tolist():
            raise ShardError(
                f"{self._file.name}: {location.source} fails its checksum, so the shard is damaged or was replaced. "
                "Copy it again."
            )
        self._held_from, self._held = start, data

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._location.video_size
        stop = end if size < 0 else min(start + size, end)
        if stop <= start:
            return b""
        if not self._held_from <= start < stop <= self._held_from + len(self._held):
            self._fetch(start, stop)
        self._position = stop
        return bytes(self._held[start - self._held_from : stop - self._held_from])


class SampleReader:
    def __init__(self, location: Location) -> None:
        self._location, self._file = location, storage.open_file(location.url)

    @property
    def name(self) -> str:
        """The shard and the video, for messages."""
        return f"{self._file.name}: {self._location.source}"

    def description(self) -> dict[str, Any]:
        """The sample's JSON."""
        return json.loads(read_extent(self._file, self._location.json, f"the JSON of {self._location.source}"))

    def open(self) -> tuple[Any, bytes]:
        """The video as a seekable binary file, and its stored frame table."""
        record = read_extent(self._file, self._location.table, f"the frame table of {self._location.source}")
        split = 4 * -(-self._location.video_size // BLOCK_BYTES)
        return _CheckedVideo(self._file, self._location, record[:split]), record[split:]
