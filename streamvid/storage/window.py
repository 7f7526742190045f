"""A part of a stored file, as a file of its own."""

import io

from streamvid.storage.files import StoredFile

_REMOTE_READ_AHEAD = 1 << 20


class Window(io.RawIOBase):
    """`size` bytes of a StoredFile from `offset` on, as a seekable file. It fetches whole blocks."""

    _max_skip = 0  # Reading is sequential if it goes on within so many bytes of the last fetch.

    def __init__(self, file: StoredFile, offset: int, size: int, block: int) -> None:
        self.file, self.offset, self.size, self._block = file, offset, size, block
        self._position = 0
        self._held: list[tuple[int, bytes]] = []  # What was fetched ahead.
        self._last = 0, b""

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def _load(self, start: int, stop: int) -> bytes:
        return self.file.read(self.offset + start, stop - start)

    def fetch(self, start: int, stop: int) -> tuple[int, bytes]:
        start, stop = start // self._block * self._block, min(-(-stop // self._block) * self._block, self.size)
        return start, self._load(start, stop)

    def hold(self, fetched: list[tuple[int, bytes]]) -> None:
        self._held = fetched

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self.size if size < 0 else min(start + size, self.size)
        if stop <= start:
            return b""
        for first, data in (self._last, *self._held):
            if first <= start and stop <= first + len(data):
                break
        else:
            if self.file.is_remote and 0 <= (skipped := start - self._last[0]) < len(self._last[1]):
                self._position += len(known := self._last[1][skipped:])
                return known + self.read(stop - self._position)
            # A demuxer's small reads would each cost a round trip.
            goes_on = abs(start - self._last[0] - len(self._last[1])) <= self._max_skip
            ahead = _REMOTE_READ_AHEAD if self.file.is_remote and goes_on else 0
            first, data = self._last = self.fetch(start, max(stop, start + ahead))
        self._position = stop
        return data[start - first : stop - first]


class LocalWindow(Window):
    """A Window on a file on disk, which it holds open for many reads."""

    def __init__(self, file: StoredFile, offset: int, size: int) -> None:
        super().__init__(file, offset, size, 1)
        self._handle = file.handle()

    def close(self) -> None:
        if hasattr(self, "_handle"):
            self._handle.close()

    def read(self, size: int = -1) -> bytes:
        left = max(self.size - self._position, 0)
        data = self.file.read_through(self._handle, self.offset + self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
