"""Local and remote bytes: ranges of files, the cache, patterns of names, and locks."""

from streamvid.errors import StorageError
from streamvid.storage.drafts import replacing
from streamvid.storage.files import Storage, StoredFile, file_version
from streamvid.storage.locking import Lock
from streamvid.storage.patterns import Patterns, expand
from streamvid.storage.retrying import RefusedError

__all__ = [
    "Lock",
    "Patterns",
    "RefusedError",
    "Storage",
    "StorageError",
    "StoredFile",
    "expand",
    "file_version",
    "replacing",
]
