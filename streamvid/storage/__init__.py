"""Local and remote bytes: ranges of files, the cache, patterns of names, and locks."""

from streamvid.storage.files import Storage, StoredFile, file_version
from streamvid.storage.locking import Lock
from streamvid.storage.patterns import Patterns, expand

__all__ = ["Lock", "Patterns", "Storage", "StoredFile", "expand", "file_version"]
