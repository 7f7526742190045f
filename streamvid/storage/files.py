"""Reading ranges of a file, wherever it is stored."""

import functools
import hashlib
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from streamvid.errors import StorageError, require_above_zero, require_type, require_whole
from streamvid.storage.cache import Cache, key_of
from streamvid.storage.remote import Remote, is_url, public_name

_PIECE = 1 << 20  # Remote data is cached in pieces of this size.


@dataclass(frozen=True)
class Storage:
    """How shards are reached.

    With `cache`, a folder, remote data is kept there, up to `cache_bytes`. Without it, only what cannot be done
    without is cached, under `$XDG_CACHE_HOME/streamvid`: the indexes of files that streamvid did not pack, and data
    from servers that do not serve ranges. `options` go to fsspec's filesystem.
    """

    cache: str | os.PathLike[str] | None = None
    cache_bytes: int = 20 * 10**9
    timeout_seconds: float = 30
    retries: int = 6
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        require_type(str | os.PathLike | None, "a folder", cache=self.cache)
        require_above_zero(cache_bytes=self.cache_bytes, timeout_seconds=self.timeout_seconds)
        require_whole(0, retries=self.retries)
        require_type(Mapping, "a dict", options=self.options)

    @property
    def pieces(self) -> Cache:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "streamvid")
        return Cache(Path(self.cache or default).expanduser(), self.cache_bytes)

    def remote(self, url: str) -> Remote:
        return Remote(url, self.timeout_seconds, self.retries, self.options)

    def in_memory(self, name: str, content: bytes) -> "StoredFile":
        """Bytes as a file. What is cached about it goes by its content."""
        return StoredFile(
            name, len(content), hashlib.sha256(content).hexdigest(), self, held=(0, content), stored=False
        )

    def open(self, url: str) -> "StoredFile":
        if is_url(url):
            remote = self.remote(url)
            size, version = remote.stat()
            return StoredFile(url, size, version, self, size == 0 or remote.serves_ranges())
        try:
            status = Path(url).stat()
        except OSError as error:
            raise _failure(url, error) from None
        return StoredFile(url, status.st_size, str(status.st_mtime_ns), self)


def _failure(path: str, error: OSError) -> StorageError:
    missing = isinstance(error, FileNotFoundError)
    return StorageError(f"{path} does not exist." if missing else f"{path} cannot be read: {error.strerror}.")


@functools.cache
def _download_lock(process: int, url: str) -> threading.Lock:
    logging.getLogger("streamvid").info("%s is downloaded whole, since its server has no ranges.", public_name(url))
    return threading.Lock()


@dataclass(frozen=True)
class StoredFile:
    """A file as it was when it was opened. It holds no handle, so it can be sent to workers."""

    url: str = field(repr=False)
    size: int
    version: str  # Changes when the file is replaced.
    storage: Storage
    ranges: bool = True
    held: tuple[int, bytes] = field(default=(0, b""), repr=False)  # Bytes that were read ahead, and their offset.
    stored: bool = True  # False if `held` is all there is, and `url` only a name.

    @property
    def name(self) -> str:
        """For messages."""
        return public_name(self.url)

    @property
    def is_remote(self) -> bool:
        return self.stored and is_url(self.url)

    def key(self, *parts: object) -> str:
        """A cache key that no other file shares, nor another version of this one."""
        place = (self.url if self.is_remote else os.path.realpath(self.url)) if self.stored else ""
        return key_of(place, self.size, self.version, *parts)

    def read(self, offset: int, size: int, *, fresh: bool = False) -> bytes:
        """Up to `size` bytes; fewer only where the file ends. With `fresh`, cached bytes are replaced."""
        if not self.stored:
            return self.held[1][offset : offset + size]
        if not self.is_remote:
            try:
                with open(self.url, "rb") as file:  # noqa: PTH123  (Building a Path takes as long as the read.)
                    file.seek(offset)
                    return file.read(min(size, self.size))
            except OSError as error:
                raise _failure(self.url, error) from None
        stop = min(offset + size, self.size)
        if stop <= offset:
            return b""
        if not fresh and (first := offset - self.held[0]) >= 0 and first + size <= len(self.held[1]):
            return self.held[1][first : first + size]
        if self.ranges and self.storage.cache is None:
            return self.storage.remote(self.url).read(offset, stop)
        cache, parts = self.storage.pieces, []
        for start in range(offset // _PIECE * _PIECE, stop, _PIECE):
            first, last = max(offset - start, 0), min(stop - start, _PIECE)
            if fresh:
                cache.drop(self.key(start))
            part = cache.get(self.key(start), first, last - first)
            parts.append(part if part is not None and len(part) == last - first else self._fetch(start)[first:last])
        return b"".join(parts)

    def holding(self, offset: int, size: int) -> "StoredFile":
        """This file with a range read ahead, so that reads inside it cost no request."""
        return replace(self, held=(offset, self.read(offset, size)))

    def first_bytes(self, size: int) -> bytes:
        """The start of the file, never from the cache."""
        if not self.is_remote:
            return self.read(0, size)
        remote, size = self.storage.remote(self.url), min(size, self.size)
        return remote.read(0, size) if self.ranges else remote.download(size, size, next)

    def _fetch(self, start: int) -> bytes:
        """The piece at `start`, by way of the cache."""
        cache, remote, size = self.storage.pieces, self.storage.remote(self.url), min(_PIECE, self.size - start)
        if self.ranges:
            cache.put(self.key(start), piece := remote.read(start, start + size))
            return piece

        def keep_all(pieces: Iterator[bytes]) -> bytes:
            for number, piece in enumerate(pieces):
                cache.put(self.key(number * _PIECE), piece)
                if number * _PIECE == start:
                    wanted = piece
            return wanted

        with _download_lock(os.getpid(), self.url):
            cached = cache.get(self.key(start))
            return (
                cached if cached is not None and len(cached) == size else remote.download(self.size, _PIECE, keep_all)
            )


def file_version(status: os.stat_result) -> tuple[int, int, int]:
    """Changes when a file is written or replaced, even by a copy that keeps its size and time."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
