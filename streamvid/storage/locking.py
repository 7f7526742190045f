"""Keeping two jobs out of one folder."""

import contextlib
from pathlib import Path


class Lock:
    """A lock file that exists only while it is held. The system frees it when its process ends, even by a kill."""

    def __init__(self, path: Path) -> None:
        from filelock import FileLock

        self._path, self._lock = path, FileLock(path, thread_local=False)

    def acquire(self, wait_seconds: float = 0) -> bool:
        """Whether it could be taken. Its folder is made if need be."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=wait_seconds)
        except TimeoutError:
            return False
        return True

    def release(self) -> None:
        if self._lock.is_locked:
            # Removed while it is held: filelock starts again if it finds that it has locked a removed file.
            # Windows refuses that, and there filelock removes the file itself.
            with contextlib.suppress(OSError):
                self._path.unlink()
            self._lock.release()
