"""A folder of cached pieces with a size limit, shared by any number of processes."""

import contextlib
import errno
import hashlib
import os
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from streamvid.storage.locking import Lock

_ABANDONED_SECONDS = 3600  # A partial piece of this age was left by a process that was killed.
_REFILL = 0.8  # Eviction frees this far below the limit, so that it is rare.
_ALLOWANCE = 1 << 17
_allowances: dict[tuple[int, int, Path], int] = {}  # What is left of the room that a process's thread has taken.


def key_of(*parts: object) -> str:
    """A file name that reveals nothing of its parts, which may be a URL with credentials."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Cache:
    """Pieces appear whole or not at all, and the least recently used go first. A failure to cache is no error."""

    folder: Path
    limit: int

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.piece"

    def get(self, key: str, start: int = 0, size: int = -1) -> bytes | None:
        try:
            with self._path(key).open("rb") as file:
                with contextlib.suppress(OSError):
                    os.utime(self._path(key))
                file.seek(start)
                return file.read(size)
        except OSError:
            return None

    def made(self, key: str, make: Callable[[], bytes]) -> bytes:
        """What `make` returns. It is called only if no earlier result is kept, or that one is damaged."""
        kept = self.get(key) or b""
        if len(kept) > 4 and zlib.crc32(kept[:-4]).to_bytes(4) == kept[-4:]:
            return kept[:-4]
        data = make()
        self.put(key, data + zlib.crc32(data).to_bytes(4))
        return data

    def drop(self, key: str) -> None:
        with contextlib.suppress(OSError):
            self._path(key).unlink()

    def can_hold(self, size: int, piece: int) -> bool:
        """Whether so many bytes, in pieces of this size, can stay."""
        if size > self.limit * _REFILL or min(size, piece) > self.limit * (1 - _REFILL):
            return False
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
        return os.access(self.folder, os.W_OK | os.X_OK)

    def has(self, key: str) -> bool:
        return os.path.exists(self._path(key))  # noqa: PTH110  (Path.exists raises if a folder is closed to us.)

    @contextlib.contextmanager
    def claiming(self, key: str) -> Iterator[None]:
        """Wait for any other thread or process that makes this piece."""
        lock = Lock(self.folder / "claims" / key)
        with contextlib.suppress(OSError):
            lock.acquire(wait_seconds=-1)
        try:
            yield
        finally:
            lock.release()

    def put(self, key: str, data: bytes) -> None:
        if len(data) <= self.limit * (1 - _REFILL):
            with contextlib.suppress(OSError):
                if len(data) <= _ALLOWANCE <= self.limit // 1000:
                    self._put_small(key, data)
                else:
                    self.put_chunks([data], lambda: key)

    def _put_small(self, key: str, data: bytes) -> None:
        """The lock takes longer than a video's frame table does, so room is taken for many such pieces at once."""
        mine = os.getpid(), threading.get_ident(), self.folder
        if _allowances.get(mine, 0) < len(data):
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._locked():
                self._count(_ALLOWANCE)
            _allowances[mine] = _ALLOWANCE
        _allowances[mine] -= len(data)
        path = self._path(key)
        partial = path.with_name(f"{secrets.token_hex(8)}.piece")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)

    def _locked(self) -> contextlib.AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(self.folder / "lock", timeout=60)

    def _count(self, size: int) -> None:
        """Make room for so many more bytes, under the lock."""
        counter = self.folder / "bytes"
        text = counter.read_text() if counter.exists() else ""
        fits = text.isdecimal() and int(text) + size <= self.limit
        if (total := (int(text) if fits else self._evict(size)) + size) > self.limit:
            raise OSError(errno.EFBIG, "it is too small")
        counter.write_text(str(total))

    def put_chunks(self, chunks: Iterable[bytes], key: Callable[[], str]) -> None:
        """Keep a piece of any size, under the key that is known at its end. Raises OSError if it cannot."""
        partial = self.folder / "partial" / secrets.token_hex(8)
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                for chunk in chunks:
                    with self._locked():
                        self._count(len(chunk))
                        file.write(chunk)
                        file.flush()
            (path := self._path(key())).parent.mkdir(exist_ok=True)
            with self._locked():  # Or a count of the pieces could miss this one.
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _evict(self, room: int) -> int:
        """Remove the oldest pieces until there is room, and return the bytes left."""
        pieces = []
        for path in (*self.folder.glob("??/*.piece"), *self.folder.glob("partial/*")):
            with contextlib.suppress(FileNotFoundError):
                pieces.append(((status := path.stat()).st_mtime, status.st_size, path))
        total = sum(size for _, size, _ in pieces)
        for written, size, path in sorted(pieces):
            if total <= min(self.limit * _REFILL, self.limit - room):
                break
            if path.suffix or written < time.time() - _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)
                total -= size
        return total
