"""Reading the bit fields of headers: of one parameter set, or of every picture of a video at once."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.video.table import Ints

# By a code's first 16 bits.
_GOLOMB_LENGTHS = np.repeat([1 << 20, *range(31, 0, -2)], [1, *(1 << bit for bit in range(16))]).astype(np.int32)

Heads = NDArray[np.uint8]  # A row of the first bytes of each header, in whole words. A longer header proves nothing.
Flags = NDArray[np.bool_]


class Unproven(Exception):
    """Only a decode can tell which frames this video has. The message says what stands in the way."""


def require(condition: Any, obstacle: str) -> None:
    """Raise Unproven unless a condition, or every element of an array of them, holds."""
    if not (np.count_nonzero(condition) == condition.size if isinstance(condition, np.ndarray) else condition):
        raise Unproven(obstacle)


class Bits:
    """The fields of one header, in turn."""

    def __init__(self, data: bytes) -> None:
        data = data[:4096]
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def fixed(self, count: int) -> int:
        self._left -= count
        require(self._left >= 0, "a parameter set is cut short")
        value = self._value >> self._left
        self._value -= value << self._left
        return value

    def golomb(self, limit: int = 1 << 32) -> int:
        """An unsigned Exp-Golomb code. A signed one is as long."""
        value = self.fixed(2 * (self._left - self._value.bit_length()) + 1) - 1
        require(value <= limit, "a parameter is out of range")
        return value

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


class Columns:
    """The same field of many headers, in turn. A header for which `where` is false lacks the field, and gives 0."""

    def __init__(self, heads: Heads, start: int) -> None:
        halves = heads.view(">u4").ravel().astype(np.int64)
        self._words = halves << 32  # 64 bits from every 32nd on, so that one of them holds any field.
        self._words[:-1] |= halves[1:]
        starts = np.arange(len(heads)) * (8 * heads.shape[1])
        self._at, self._ends = starts + start, starts + 8 * heads.shape[1]

    @contextlib.contextmanager
    def only(self, where: Flags) -> Iterator[Ints]:
        """Read only some headers for a while, which is quicker for many fields. Gives their numbers."""
        every, rows = self._at, np.flatnonzero(where)
        self._at = every[rows]
        yield rows
        every[rows], self._at = self._at, every

    def _peek(self) -> Ints:
        """The next 32 bits."""
        return self._words.take(self._at >> 5, mode="clip") << (self._at & 31) >> 32 & 0xFFFFFFFF

    def skip(self, count: Any) -> None:
        self._at += count

    def fixed(self, count: int, where: Flags | None = None) -> Ints:
        counts = count if where is None else count * where
        value = self._peek() >> (32 - counts)
        self._at += counts
        return value

    def golomb(self, where: Flags | None = None) -> Ints:
        """An unsigned Exp-Golomb code below 65,535. A greater one fails `finish`."""
        bits = self._peek()
        lengths = _GOLOMB_LENGTHS.take(bits >> 16)
        values = (bits >> (32 - lengths)) - 1
        self._at += lengths if where is None else lengths * where
        return values if where is None else values * where

    def ones(self) -> Ints:
        """How many ones come before the next zero."""
        count = 32 - np.frexp(self._peek() ^ 0xFFFFFFFF)[1].astype(np.int64)
        self._at += count + 1
        return count

    def finish(self) -> None:
        require(self._at <= self._ends, "a header is too long")
