"""Reading one sample, checked against what was packed or first seen."""

import json
import tarfile
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import ShardError
from streamvid.shards.content import content_from_checksums, content_id
from streamvid.shards.format import BLOCK_BYTES, HEADER_NAME, INDEX_NAME, VERSION, Extent
from streamvid.shards.index import Index, Location, read_extent
from streamvid.shards.members import decoded, is_text
from streamvid.shards.writer import block_checksums
from streamvid.storage.files import StoredFile
from streamvid.storage.window import LocalWindow, Window

_REMOTE_GAP = 1 << 17  # Ranges this close cost less as one request.
_MAX_PREFETCHED = 1 << 24  # Bytes of one sample.
_REMOTE_WHOLE = 1 << 19  # A sample up to this size comes in one request with its table, which lies behind it.
_FIRST_USE_BLOCK = 1 << 22  # A video up to this size is fetched once for both its new table and its frames.
_CONCURRENT_RANGES = 16


class Video(Window):
    """A video inside a shard, as a seekable file whose blocks are checked as they are read."""

    def __init__(self, location: Location, checksums: bytes | memoryview) -> None:
        super().__init__(location.file, location.video_offset, location.video_size, BLOCK_BYTES)
        self._location, self._checksums = location, np.frombuffer(checksums, "<u4")

    @property
    def name(self) -> str:
        """For messages."""
        return self._location.name

    def opened_again(self, location: Location) -> "Video":
        """The same video, with a position and buffers of its own."""
        return Video(location, self._checksums.data)

    def _load(self, start: int, stop: int) -> bytes:
        expected = self._checksums[start // BLOCK_BYTES : -(-stop // BLOCK_BYTES)].tolist()
        for fresh in False, True:
            data = self.file.read(self.offset + start, stop - start, fresh=fresh)
            view = memoryview(data)
            if [zlib.crc32(view[at : at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES)] == expected:
                return data
        raise ShardError(
            f"{self._location.name} fails its checksum, so the file is damaged or was replaced. Copy it again."
        )

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch rising (start, stop) ranges in few requests, side by side if remote, for the reads to come."""
        if self._held:
            return
        merged: list[tuple[int, int]] = []
        remote = self.file.is_remote and not self.file.held[1] and not self.file.digest
        for start, stop in ranges:
            near = merged and start - merged[-1][1] < (_REMOTE_GAP if remote else 2 * BLOCK_BYTES)
            merged.append((merged.pop()[0] if near else start, stop))
        if sum(stop - start for start, stop in merged) > _MAX_PREFETCHED:
            return
        if remote and len(merged) > 1:
            with ThreadPoolExecutor(_CONCURRENT_RANGES) as pool:
                self.hold(list(pool.map(lambda span: self.fetch(*span), merged)))
        else:
            self.hold([self.fetch(*span) for span in merged])


class _LargeLocalVideo(Video):
    """One that was not packed. Checksums would take longer than its table, so its size and time vouch for it."""

    def opened_again(self, location: Location) -> Video:
        return _LargeLocalVideo(location, b"")

    def _load(self, start: int, stop: int) -> bytes:
        data = self.file.read(self.offset + start, stop - start)
        self.file.unchanged_status()
        return data


def read_members(location: Location, *, arrays: bool = False) -> dict[str, Any]:
    """The `.cls`, `.json` and `.txt` members of another program's sample and, if asked, its `.npy` ones."""
    members = {}
    for name, extent in json.loads(location.fields).items():
        if arrays or is_text(name):
            data = read_extent(location.file, Extent(*extent), f"the {name} of {location.source}")
            members[name] = decoded(name, data, location.name)
    return members


def describe(location: Location) -> dict[str, Any]:
    """A sample's JSON. For another program's shard, its text members are the metadata."""
    if location.json is not None:
        return json.loads(read_extent(location.file, location.json, f"the JSON of {location.source}"))
    return {"source": location.source, "metadata": read_members(location)}


def _open_large(location: Location, make_table: Callable[[Any], bytes]) -> tuple[Video, bytes]:
    file = location.file

    def table() -> bytes:
        with LocalWindow(file, location.video_offset, location.video_size) as video:
            made = make_table(video)
        file.unchanged_status()
        return made

    file.unchanged_status()
    key = file.cache_key("table alone", VERSION, location.video_offset)
    return _LargeLocalVideo(location, b""), file.storage.pieces.made(key, table)


def open_sample(location: Location, make_table: Callable[[Any], bytes]) -> tuple[Any, bytes]:
    """A sample's Video and its stored frame table.

    A video that streamvid did not pack gets its table and checksums at its first reading, and they are cached.
    """
    file = location.file
    if table := location.table:
        if file.is_remote and 0 < (size := table.offset + table.size - location.video_offset) <= _REMOTE_WHOLE:
            location = location._replace(file=file.holding(location.video_offset, size))
        record = read_extent(location.file, table, f"the frame table of {location.source}")
    elif location.video_size > _FIRST_USE_BLOCK and file.is_on_disk:
        return _open_large(location, make_table)
    else:
        cache, key = file.storage.pieces, file.cache_key("table", VERSION, location.video_offset)
        if file.is_remote and location.video_size <= _FIRST_USE_BLOCK and not cache.has(key):
            location = location._replace(file=file.holding(location.video_offset, location.video_size))
        unchecked: Any = Window(location.file, location.video_offset, location.video_size, _FIRST_USE_BLOCK)

        def first_use() -> bytes:
            try:
                return block_checksums(unchecked) + make_table(unchecked)
            finally:
                file.require_unchanged(location.video_offset, location.video_size)

        record = cache.made(key, first_use)
    split = 4 * -(-location.video_size // BLOCK_BYTES)
    return Video(location, record[:split]), record[split:]


def _content_at(location: Location) -> int:
    file, start, size = location.file, location.video_offset, location.video_size
    if location.table:
        return content_from_checksums(size, file.read(location.table.offset, 4 * -(-size // BLOCK_BYTES)))
    return content_id(
        size, lambda n: zlib.crc32(file.read(start + n * BLOCK_BYTES, min(BLOCK_BYTES, size - n * BLOCK_BYTES)))
    )


def read_contents(index: Index, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The content ids (rows, 2) of stored videos and of their sources. Where an index has none, both are the first."""
    if index.contents is not None:
        return index.contents[rows]

    def read() -> bytes:
        with ThreadPoolExecutor(_CONCURRENT_RANGES) as pool:
            each: Any = pool.map if index.file.is_remote else map
            return np.array(list(each(_content_at, map(index.location, rows.tolist()))), "<i8").tobytes()

    key = index.file.cache_key("contents", VERSION, rows.tobytes())
    found = index.file.storage.pieces.made(key, read) if index.file.is_remote else read()
    return np.frombuffer(found, "<i8")[:, None].repeat(2, 1)


def check_framing(file: StoredFile) -> None:
    """Check the tar headers, which the loader never reads but other programs do."""
    try:
        with tarfile.open(fileobj=Window(file, 0, file.size, 1 << 16), mode="r:") as tar:
            names = tar.getnames()
        if names[:1] != [HEADER_NAME] or names[-1] == INDEX_NAME:
            return
    except tarfile.TarError:
        pass
    raise ShardError(f"{file.name} has a damaged tar header. Copy the shard again.")
