"""Reading the bit fields of headers: of one parameter set, or of every picture of a video at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.video.table import Ints

HEAD_BYTES = 96  # Of each picture or slice. A longer header proves nothing.
# By a code's first 16 bits.
_GOLOMB_LENGTHS = np.repeat([8 * HEAD_BYTES, *range(31, 0, -2)], [1, *(1 << bit for bit in range(16))])

Heads = NDArray[np.uint8]  # (N, HEAD_BYTES)
Flags = NDArray[np.bool_]


class Unproven(Exception):
    """Only a decode can tell which frames this video has. The message says what stands in the way."""


def require(condition: Any, obstacle: str) -> None:
    """Raise Unproven unless a condition, or every element of an array of them, holds."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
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
        data = heads.tobytes() + bytes(8)
        self._words: Any = np.ndarray(len(data) - 7, ">i8", data, strides=(1,))
        starts = np.arange(len(heads)) * (8 * HEAD_BYTES)
        self._at, self._ends = starts + start, starts + 8 * HEAD_BYTES

    def _peek(self) -> Ints:
        """The next 32 bits."""
        at = np.minimum(self._at, self._ends)
        return self._words[at >> 3] >> (32 - (at & 7)) & 0xFFFFFFFF

    def fixed(self, count: Any, where: Any = True) -> Ints:
        count = count * where
        value = self._peek() >> (32 - count)
        self._at = self._at + count
        return value

    def golomb(self, where: Any = True) -> Ints:
        """An unsigned Exp-Golomb code below 65,535. A greater one fails `finish`."""
        bits = self._peek()
        lengths = _GOLOMB_LENGTHS.take(bits >> 16) * where
        self._at = self._at + lengths
        return np.maximum((bits >> (32 - lengths)) - 1, 0)

    def ones(self) -> Ints:
        """How many ones come before the next zero."""
        count = 32 - np.frexp(self._peek() ^ 0xFFFFFFFF)[1].astype(np.int64)
        self._at = self._at + count + 1
        return count

    def finish(self) -> None:
        require(self._at <= self._ends, "a header is too long")
