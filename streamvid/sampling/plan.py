"""The order of an epoch, and each rank's share of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import InputError, require_positive, require_whole
from streamvid.sampling.seeding import digest

_ROUNDS = 8
_STEPS_AT_ONCE = 256


def _permute(positions: NDArray[np.int64], count: int, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """A keyed bijection of range(count): a Feistel network, applied again to results that fall outside.

    Unlike a stored shuffle it needs no memory, and finds the last position as quickly as the first.
    """
    bits = max(((count - 1).bit_length() + 1) // 2, 3)
    values, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        left, right = values[pending] >> bits, values[pending] & ((1 << bits) - 1)
        for key in keys:
            mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> 31)) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ (mixed >> (64 - bits))
        values[pending] = left << bits | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)


class Step(NamedTuple):
    samples: list[int]
    valid: list[bool]  # False for a repeat that only fills this rank's last batch.
    end: int  # The epoch's position once all ranks have taken this step.


@dataclass(frozen=True)
class Plan:
    """An epoch is one order of all samples. Each step takes the next stretch, and each rank its slice of that."""

    count: int
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        require_positive(batch_size=self.batch_size, world_size=self.world_size)
        require_whole(seed=self.seed, rank=self.rank)
        if not 0 <= self.rank < self.world_size:
            raise InputError(f"rank must be from 0 to {self.world_size - 1}, not {self.rank}.")

    def samples(self, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The samples at these positions of an epoch."""
        if not self.shuffle:
            return positions
        keys = np.frombuffer(digest(self.seed, epoch, "order", size=8 * _ROUNDS), "<u8")
        return _permute(positions, self.count, keys)

    @property
    def stretch(self) -> int:
        """The samples that all ranks take in a step."""
        return self.batch_size * self.world_size

    def _starts(self, position: int) -> range:
        return range(position, self.count - (self.stretch - 1 if self.drop_last else 0), self.stretch)

    def length(self, position: int = 0) -> int:
        """The steps from `position` to the end of an epoch. All ranks take the same number."""
        return len(self._starts(position))

    def steps(self, epoch: int, position: int = 0) -> Iterator[Step]:
        starts = self._starts(position)
        for first in range(0, len(starts), _STEPS_AT_ONCE):
            group = starts[first : first + _STEPS_AT_ONCE]
            ends = [min(start + starts.step, self.count) for start in group]
            sizes = [-(-(end - start) // self.world_size) for start, end in zip(group, ends, strict=True)]
            slices = [start + self.rank * size + np.arange(size) for start, size in zip(group, sizes, strict=True)]
            samples = self.samples(epoch, np.concatenate(slices) % self.count)
            for own, chosen, end in zip(slices, np.split(samples, np.cumsum(sizes)[:-1]), ends, strict=True):
                yield Step(chosen.tolist(), (own < end).tolist(), end)
