"""Reading ranges of a file, wherever it is stored."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from streamvid.errors import ShardError, StorageError, require_above_zero, require_type, require_whole
from streamvid.storage import archives, copies
from streamvid.storage.cache import Cache, key_of
from streamvid.storage.names import Command, is_far, is_http, lasting_name, public_name
from streamvid.storage.remote import START_BYTES, Facts, RangeIgnored, Remote
from streamvid.storage.retrying import MissingError, RefusedError, Result

PIECE = 1 << 20  # Remote data is cached in pieces of this size.
_BULK = 16 * PIECE  # What one request fetches from a server that limits requests.
_BULK_AT_ONCE = 4  # In each process, which bounds their memory.


@dataclass(frozen=True)
class Storage:
    """How shards are reached.

    Args:
        cache: A folder that keeps remote data. Without it, only what cannot be done without is cached, under
            `$XDG_CACHE_HOME/streamvid`: the indexes of files that streamvid did not pack, copies of shards that
            cannot be read in ranges, and data from servers that limit requests.
        cache_bytes: The most that the cache holds.
        timeout_seconds: How long a server or a command may stay silent.
        retries: How often a failed request is tried again. The default lasts about a minute.
        options: For the store, such as `headers` for HTTP, `token` for the Hub, or those of an fsspec filesystem.

    Example:
        >>> sv.Storage("/scratch/cache", cache_bytes=200 * 10**9).retries
        6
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
        return _kind_of(url)(url, self.timeout_seconds, self.retries, self.options)

    def in_memory(self, name: str, content: bytes) -> "StoredFile":
        """Bytes as a file. What is cached about it goes by its content."""
        return StoredFile(
            name, len(content), hashlib.sha256(content).hexdigest(), self, held=(0, content), stored=False
        )

    def open(self, url: str) -> "StoredFile":
        """Any file, local or remote."""
        if is_far(url):
            return self._seekable(url, lambda _: False, tar=False)[0]
        try:
            status = Path(url).stat()
        except OSError as error:
            raise _failure(url, error) from None
        version = str(status.st_mtime_ns)
        return StoredFile(url, status.st_size, version, self, stated=version, salt=str(status.st_ctime_ns))

    def open_tar(self, url: str, is_stamped: Callable[[bytes], bool]) -> tuple["StoredFile", bytes]:
        """A tar from any source, decompressed if need be, and its first START_BYTES.

        `is_stamped` says whether such a start changes whenever the rest does.
        """
        return self._seekable(url, is_stamped, tar=True)

    def _seekable(self, url: str, is_stamped: Callable[[bytes], bool], *, tar: bool) -> tuple["StoredFile", bytes]:
        url = url if isinstance(url, Command) else str(url)
        if is_far(url):
            facts, salt = self.remote(url).facts(), ""
        else:
            file = self.open(url)
            facts, salt = Facts(file.size, file.version, file.read(0, START_BYTES)), file.salt
        # If neither the store nor the start tells versions apart, nothing cached can be trusted at the next opening.
        is_versioned = bool(facts.version) or is_stamped(facts.start)
        place = _place(url, versioned=bool(facts.version))
        file = StoredFile(url, facts.size or 0, key_of(facts.version, facts.start), self, place, limited=facts.limited)
        file = replace(file, stated=facts.version, salt=salt if is_versioned else secrets.token_hex(16))
        if facts.size == 0 or (facts.ranges and not archives.compression_of(facts.start)):
            return replace(file, fits=is_far(url) and self.pieces.can_hold(file.size, PIECE)), facts.start
        if not is_versioned:
            copy = file.copied(tar=tar)
        else:
            with self.pieces.claiming(key := file.cache_key("copy")):
                copy = copies.Copy(
                    *json.loads(self.pieces.made(key, lambda: json.dumps(file.copied(tar=tar)).encode()))
                )
        file = replace(file, size=copy.size, version=copy.digest, digest=copy.digest, salt="")
        return file, file.read(0, START_BYTES)

    def download(self, url: str, take: Callable[[IO[bytes]], Result]) -> Result:
        """Hand `take` a whole file as a stream. After a fault, it is called again from the start."""
        if is_far(url):
            return self.remote(url).download(take)
        try:
            with Path(url).open("rb") as stream:
                return take(stream)
        except OSError as error:
            raise _failure(url, error) from None

    def content(self, url: str, max_bytes: int) -> bytes:
        """All of a small file, never from the cache."""

        def take(stream: IO[bytes]) -> bytes:
            data = bytearray()
            for chunk in archives.expanded(stream, public_name(url), max_bytes):
                data += chunk
                if len(data) > max_bytes:
                    raise ShardError(f"{public_name(url)} is over the limit of {max_bytes:,} bytes.")
            return bytes(data)

        return self.download(url, take)


def _kind_of(url: str) -> type[Remote]:
    """Imported on demand, so that local use loads no network library."""
    if isinstance(url, Command):
        from streamvid.storage.commands import Piped

        return Piped
    if is_http(url):
        from streamvid.storage.http import Http

        return Http
    if url.startswith("hf://") and not url.startswith("hf://buckets/"):
        from streamvid.storage.hub import Hub

        return Hub
    from streamvid.storage.stores import Store

    return Store


def _place(url: str, *, versioned: bool) -> str:
    """What stands for a file's name in cache keys. A command's output is known by its content alone."""
    if isinstance(url, Command):
        return "command"
    return key_of(lasting_name(url, versioned=versioned) if is_far(url) else os.path.realpath(url))


def _failure(path: str, error: OSError) -> StorageError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingError(f"{path} does not exist.")
    return RefusedError(f"{path} cannot be read: {error.strerror}.")


@functools.cache
def _bulk_turns(process: int) -> threading.Semaphore:
    return threading.Semaphore(_BULK_AT_ONCE)


_without_ranges: set[str] = set()  # The places of files whose server has stopped serving ranges.


@dataclass(frozen=True)
class StoredFile:
    """A file as it was when it was opened. It holds no handle, so it can be sent to workers."""

    url: str = field(repr=False)
    size: int
    version: str  # Changes when the file is replaced.
    storage: Storage
    place: str = ""  # Stands for `url` in cache keys.
    limited: bool = False  # Whether its server has a quota of requests.
    fits: bool = False  # Whether the cache can hold it, with the files that it was opened with.
    digest: str = ""  # Set if it is read from a whole copy in the cache. `size` is then the copy's.
    held: tuple[int, bytes] = field(default=(0, b""), repr=False)  # Bytes that were read ahead, and their offset.
    stored: bool = True  # False if `held` is all there is, and `url` only a name.
    stated: str = ""  # The version that its source gave.
    salt: str = ""  # For cache keys, where `version` could miss a change.

    @property
    def name(self) -> str:
        """For messages."""
        return public_name(self.url)

    @property
    def is_remote(self) -> bool:
        return self.stored and is_far(self.url)

    @property
    def is_on_disk(self) -> bool:
        """Whether `url` is a path that is read as it lies."""
        return self.stored and not self.digest and not is_far(self.url)

    def handle(self) -> IO[bytes]:
        """The open file, if it is on disk."""
        try:
            return open(self.url, "rb")  # noqa: PTH123  (Building a Path takes as long as a read.)
        except OSError as error:
            raise _failure(self.url, error) from None

    def read_through(self, handle: IO[bytes], offset: int, size: int) -> bytes:
        try:
            handle.seek(offset)
            return handle.read(min(size, self.size))
        except OSError as error:
            raise _failure(self.url, error) from None

    def unchanged_status(self) -> os.stat_result:
        """The status of a file on disk, or ShardError if it is no longer the one that was opened."""
        try:
            status = Path(self.url).stat()
        except OSError as error:
            raise _failure(self.url, error) from None
        if (status.st_size, str(status.st_mtime_ns)) != (self.size, self.stated):
            raise self._changed()
        return status

    def _changed(self) -> ShardError:
        return ShardError(f"{self.name} has changed since it was opened. Open the dataset again.")

    def require_unchanged(self, offset: int, size: int) -> None:
        """After reading a range that has no checksum yet. A server that limits requests is not asked."""
        if self.is_on_disk:
            self.unchanged_status()
        elif self.is_remote and self.stated and not self.digest:
            remote = self.storage.remote(self.url)
            if not (self.limited or remote.host.limits_requests) and remote.facts().version != self.stated:
                for start in range(offset // PIECE * PIECE, offset + size, PIECE):
                    self.storage.pieces.drop(self.cache_key(start))
                raise self._changed()

    def key(self, *parts: object) -> str:
        """A hash that no other file shares, nor another version of this one. All processes agree on it."""
        place = self.place or (os.path.realpath(self.url) if self.stored else "")
        return key_of(place, self.size, self.version, *parts)

    def cache_key(self, *parts: object) -> str:
        return self.key(self.salt, *parts)

    def read(self, offset: int, size: int, *, fresh: bool = False) -> bytes:
        """Up to `size` bytes; fewer only where the file ends. With `fresh`, cached bytes are replaced."""
        if not self.stored:
            return self.held[1][offset : offset + size]
        if self.is_on_disk:
            with self.handle() as handle:
                return self.read_through(handle, offset, size)
        stop = min(offset + size, self.size)
        if stop <= offset:
            return b""
        if not fresh and (first := offset - self.held[0]) >= 0 and first + size <= len(self.held[1]):
            return self.held[1][first : first + size]
        if not self.digest and self.place not in _without_ranges:
            try:
                return self._from_ranges(offset, stop, fresh)
            except RangeIgnored:
                _without_ranges.add(self.place)
        return self._from_copy(offset, stop, fresh)

    def holding(self, offset: int, size: int) -> "StoredFile":
        """This file with a range read ahead, so that reads inside it cost no request."""
        return replace(self, held=(offset, self.read(offset, size)))

    def _from_ranges(self, offset: int, stop: int, fresh: bool) -> bytes:
        remote = self.storage.remote(self.url)
        limited = self.limited or remote.host.limits_requests
        if not (self.fits if limited else self.storage.cache):
            return remote.read(offset, stop, skip=not self.fits)
        cache, parts = self.storage.pieces, []
        for start in range(offset // PIECE * PIECE, stop, PIECE):
            first, size = max(offset - start, 0), min(stop, start + PIECE) - max(offset, start)
            part = None if fresh else cache.get(self.cache_key(start), first, size)
            if part is None or len(part) != size:
                is_damaged = fresh or part is not None
                part = self._piece(remote, start, _BULK if limited else PIECE, again=is_damaged)[first : first + size]
            parts.append(part)
        return b"".join(parts)

    def _piece(self, remote: Remote, start: int, stretch: int, *, again: bool) -> bytes:
        """The piece at `start`. Those that the cache lacks around it, within its stretch, come in the same request."""
        cache, first = self.storage.pieces, start // stretch * stretch
        with cache.claiming(self.cache_key("stretch", first)):
            if (
                not again
                and (piece := cache.get(self.cache_key(start)))
                and len(piece) == min(PIECE, self.size - start)
            ):
                return piece
            stretched = range(first, min(first + stretch, self.size), PIECE)
            lacking = [at for at in stretched if at == start or not cache.has(self.cache_key(at))]
            with _bulk_turns(os.getpid()) if len(lacking) > 1 else contextlib.nullcontext():
                data = remote.read(lacking[0], min(lacking[-1] + PIECE, self.size), skip=not self.fits)
                for at in lacking:
                    cache.put(self.cache_key(at), data[at - lacking[0] : at - lacking[0] + PIECE])
                return data[start - lacking[0] : start - lacking[0] + PIECE]

    def copied(self, key: str | None = None, *, tar: bool = False) -> copies.Copy:
        """Put all of the source into the cache, decompressed."""
        logging.getLogger("streamvid").info("%s cannot be read in ranges, so it is copied to the cache.", self.name)
        cache = self.storage.pieces
        return self.storage.download(self.url, lambda stream: copies.make(stream, self.name, cache, key, tar=tar))

    def _from_copy(self, offset: int, stop: int, fresh: bool) -> bytes:
        cache, key = self.storage.pieces, self.digest or self.cache_key("whole")
        if not fresh and len(data := cache.get(key, offset, stop - offset) or b"") == stop - offset:
            return data
        with cache.claiming(key):
            if fresh and not (self.digest and copies.is_intact(key, cache)):
                cache.drop(key)
            if not cache.get(key, self.size - 1, 1):
                copy = self.copied(None if self.digest else key)
                if copy.size != self.size or self.digest not in ("", copy.digest):
                    raise StorageError(f"{self.name} has changed since it was opened. Open it again.")
            if len(data := cache.get(key, offset, stop - offset) or b"") != stop - offset:
                raise copies.too_large(self.name, cache)
        return data


def file_version(status: os.stat_result) -> tuple[int, int, int]:
    """Changes when a file is written or replaced, even by a copy that keeps its size and time."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
