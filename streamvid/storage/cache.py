"""A folder of cached pieces with a size limit, shared by any number of processes."""

import contextlib
import hashlib
import os
import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_REFILL = 0.8  # Eviction frees this far below the limit, so that it is rare.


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

    def put(self, key: str, data: bytes) -> None:
        from filelock import FileLock

        if len(data) > self.limit * (1 - _REFILL):
            return
        path, counter = self._path(key), self.folder / "bytes"
        partial = path.with_name(f"{secrets.token_hex(8)}.piece")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock", timeout=60):
                text = counter.read_text() if counter.exists() else ""
                fits = text.isdecimal() and int(text) + len(data) <= self.limit
                counter.write_text(str((int(text) if fits else self._evict()) + len(data)))
                partial.write_bytes(data)
                partial.replace(path)

    def _evict(self) -> int:
        """Remove the oldest pieces until there is room, and return the bytes left."""
        pieces = sorted((path.stat().st_mtime_ns, path.stat().st_size, path) for path in self.folder.glob("??/*.piece"))
        total = sum(size for _, size, _ in pieces)
        for _, size, path in pieces:
            if total <= self.limit * _REFILL:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total
