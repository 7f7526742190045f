"""Memory for decoded frames. Touching new pages can cost as much as decoding into them, so blocks are used again.

A block is free once no tensor refers to its bytes, in whichever process. Flags at its start say so.
"""

import math
import os
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LENT, _DROPPED = 0, 1
_FLAG_BYTES = 64  # A cache line, so that the frames stay aligned.
_MOST_KEPT = 6
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


def _give_back(memory: NDArray[np.uint8], forks: int) -> None:
    if forks == _forks:
        memory[_LENT] = False
    else:  # A child that was forked since the loan may still read the frames.
        memory[_DROPPED] = True


def _lend(memory: Tensor, shape: tuple[int, ...]) -> Tensor:
    whole = memory.numpy()
    lent = whole[_FLAG_BYTES : _FLAG_BYTES + math.prod(shape)]
    weakref.finalize(lent, _give_back, whole, _forks)
    return torch.from_numpy(lent).view(shape)


class _Loan:
    """Becomes a tensor in the process that unpickles it."""

    def __init__(self, memory: Tensor, shape: tuple[int, ...]) -> None:
        self._arguments = memory, shape

    def __reduce__(self) -> tuple[Any, ...]:
        return _lend, self._arguments


class Block:
    def __init__(self, size: int, shared: bool) -> None:
        size += _FLAG_BYTES
        if shared:  # Straight into shared memory, as torch's own collate function does, so that sending copies nothing.
            self.memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        else:
            self.memory = torch.from_numpy(np.empty(size, np.uint8))
        self.flags, self.bytes = np.split(self.memory.numpy(), [_FLAG_BYTES])
        self.flags[:] = 0

    def lend(self, shape: tuple[int, ...]) -> Any:
        """The block's first bytes as a tensor or, if it is shared, as what arrives as one."""
        self.flags[_LENT] = True
        return (_Loan if self.memory.is_shared() else _lend)(self.memory, shape)


class Blocks:
    """The blocks of one decoder. They are `shared` if its frames go to another process."""

    def __init__(self, *, shared: bool = False) -> None:
        self._shared, self._kept = shared, list[Block]()

    def take(self, size: int) -> Block:
        """A free block of at least `size` bytes."""
        free = [block for block in self._kept if not block.flags.any()]
        if fitting := [block for block in free if len(block.bytes) >= size]:
            return fitting[0]
        oldest = self._kept[:1] if len(self._kept) == _MOST_KEPT else []
        for block in free or oldest:
            block.flags[_DROPPED] = True
        self._kept = [block for block in self._kept if not block.flags[_DROPPED]]
        self._kept.append(Block(size, self._shared))
        return self._kept[-1]


class Mappings:
    """Keeps workers' blocks mapped in the process that receives them, since mapping pages anew is slow too."""

    def __init__(self) -> None:
        self._by_address: dict[int, Tensor] = {}

    def keep(self, memories: Iterable[Tensor]) -> None:
        every = self._by_address | {memory.data_ptr(): memory for memory in memories}
        self._by_address = {address: memory for address, memory in every.items() if not memory.numpy()[_DROPPED]}
