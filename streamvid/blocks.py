"""Memory for decoded frames. Touching new pages can cost as much as decoding into them, so blocks are used again.

A block is free once no tensor refers to its bytes, in whichever process. Flags at its start say so.
"""

import math
import os
import secrets
import weakref
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LENT, _ON_ITS_WAY, _DROPPED = range(3)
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


class Inbox:
    """Keeps workers' blocks mapped in the process that receives their frames, so each block is sent only once."""

    _by_id: ClassVar[weakref.WeakValueDictionary[int, "Inbox"]] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self._memories: dict[str, Tensor] = {}
        self._by_id[id(self)] = self

    @classmethod
    def receive(cls, inbox: int, name: str, memory: Tensor | None, shape: tuple[int, ...]) -> Tensor:
        memories = cls._by_id[inbox]._memories
        if memory is None:
            memory = memories[name]
        else:  # A new block often replaces others.
            for other, flags in [(other, kept.numpy()) for other, kept in memories.items()]:
                if flags[_DROPPED] and not flags[_ON_ITS_WAY]:
                    del memories[other]
            memories[name] = memory
        memory.numpy()[_ON_ITS_WAY] = False
        return _lend(memory, shape)


class _Loan:
    """Becomes a tensor in the process that unpickles it."""

    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return Inbox.receive, self._arguments


class Block:
    def __init__(self, size: int, inbox: int | None) -> None:
        size += _FLAG_BYTES
        if inbox is None:
            self._memory = torch.from_numpy(np.empty(size, np.uint8))
        else:  # Straight into shared memory, as torch's own collate function does, so that sending copies nothing.
            self._memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        self._inbox, self._name = inbox, ""
        self.flags, self.bytes = np.split(self._memory.numpy(), [_FLAG_BYTES])
        self.flags[:] = 0

    def lend(self, shape: tuple[int, ...]) -> Any:
        """The block's first bytes as a tensor or, for an inbox, as what arrives there as one."""
        self.flags[_LENT] = True
        if self._inbox is None:
            return _lend(self._memory, shape)
        self.flags[_ON_ITS_WAY] = True
        if self._name:
            return _Loan(self._inbox, self._name, None, shape)
        self._name = secrets.token_hex(16)
        return _Loan(self._inbox, self._name, self._memory, shape)


class Blocks:
    """The blocks of one decoder. In a worker, `inbox` is the id of the Inbox that gets their frames."""

    def __init__(self, inbox: int | None = None) -> None:
        self._inbox, self._kept = inbox, list[Block]()

    def take(self, size: int) -> Block:
        """A free block of at least `size` bytes."""
        free = [block for block in self._kept if not block.flags.any()]
        if fitting := [block for block in free if len(block.bytes) >= size]:
            return fitting[0]
        oldest = self._kept[:1] if len(self._kept) == _MOST_KEPT else []
        for block in free or oldest:
            block.flags[_DROPPED] = True
        self._kept = [block for block in self._kept if not block.flags[_DROPPED]]
        self._kept.append(Block(size, self._inbox))
        return self._kept[-1]
