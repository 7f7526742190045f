"""Whole copies in the cache, for shards that cannot be read in ranges: commands, compressed tars and plain servers."""

import errno
import hashlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from streamvid.errors import ShardError, StorageError
from streamvid.storage import archives
from streamvid.storage.cache import Cache

_OTHER_WAYS = "Raise cache_bytes (--cache-gb), or stream with sv.Stages."


class Copy(NamedTuple):
    size: int
    digest: str  # Of its content. It is also its key in the cache.


def too_large(what: str, cache: Cache) -> StorageError:
    return StorageError(
        f"{what} cannot be read in ranges, and the cache's {cache.limit:,} bytes hold no whole copy. {_OTHER_WAYS}"
    )


def make(stream: IO[bytes], name: str, cache: Cache, key: str | None, *, tar: bool) -> Copy:
    """Expand a file into the cache, under `key` or else its digest. With `tar`, anything else is refused at once."""
    content, size = hashlib.sha256(), 0

    def chunks() -> Iterator[bytes]:
        nonlocal size
        # The cache is full long before this limit, unless the stream expands to nothing.
        for chunk in archives.expanded(stream, name, 2 * cache.limit):
            if tar and not size and not archives.is_tar(chunk):
                raise ShardError(f"{name} is not a tar. Check its name, and any credentials.")
            content.update(chunk)
            size += len(chunk)
            yield chunk

    try:
        cache.put_chunks(chunks(), lambda: key or content.hexdigest())
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise too_large(name, cache) from None
        raise StorageError(
            f"{name} needs a copy in the cache, and {cache.folder} cannot be written: {error.strerror}. "
            "Choose another cache."
        ) from None
    return Copy(size, content.hexdigest())


def is_intact(digest: str, cache: Cache) -> bool:
    content, position = hashlib.sha256(), 0
    while chunk := cache.get(digest, position, 1 << 22):
        content.update(chunk)
        position += len(chunk)
    return content.hexdigest() == digest
