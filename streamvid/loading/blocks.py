"""Memory for decoded frames. Touching new pages can cost as much as decoding into them, so blocks are used again.

A block is free once no tensor refers to its bytes, in whichever process. Flags at its start say so.
"""

import math
import os
import secrets
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid.loading.shared import Shared

REQUESTS_PER_WORKER = 2  # In flight.
_LENT, _ON_ITS_WAY, _DROPPED = range(3)
_FLAG_BYTES = 64  # A cache line, so that the frames stay aligned.
_MAX_KEPT = 32  # Each shared block holds open files.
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


def _borrow(memory: NDArray[np.uint8]) -> Tensor:
    """A block's bytes, which it gets back when nothing refers to them any more."""
    lent = memory[_FLAG_BYTES:]
    weakref.finalize(lent, _give_back, memory, _forks)
    return torch.from_numpy(lent)


def _part(whole: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
    return whole[start : start + math.prod(shape)].view(shape)


class _OnArrival:
    """Becomes the result of a call in the process that unpickles it."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class Inbox:
    """Keeps workers' blocks mapped in the process that receives their frames, so each block is sent only once.

    `prepare` is called with each block's memory as it first arrives.
    """

    _by_id: ClassVar[weakref.WeakValueDictionary[int, "Inbox"]] = weakref.WeakValueDictionary()

    def __init__(self, prepare: Callable[[NDArray[np.uint8]], None] = lambda _: None) -> None:
        self._prepare = prepare
        self._memories: dict[str, NDArray[np.uint8]] = {}
        self._copies = Blocks()
        self._by_id[id(self)] = self

    @classmethod
    def receive(cls, inbox: int, name: str, memory: NDArray[np.uint8] | None, copied_bytes: int) -> Tensor:
        """With `copied_bytes`, the worker needs its block back at once."""
        self = cls._by_id[inbox]
        if memory is None:
            memory = self._memories[name]
        else:  # A new block often replaces others.
            self._memories = {n: kept for n, kept in self._memories.items() if not kept[_DROPPED] or kept[_ON_ITS_WAY]}
            self._memories[name] = memory
            self._prepare(memory)
        memory[_ON_ITS_WAY] = False
        if not copied_bytes:
            return _borrow(memory)
        copy = self._copies.take(copied_bytes)
        copy.bytes[:copied_bytes] = memory[_FLAG_BYTES : _FLAG_BYTES + copied_bytes]
        memory[_LENT] = False
        whole = copy.lend(0, (copied_bytes,))
        copy.end_loan()
        return whole


class Block:
    def __init__(self, size: int, inbox: int | None) -> None:
        self._shared = None if inbox is None else Shared(size + _FLAG_BYTES)
        self._memory = np.empty(size + _FLAG_BYTES, np.uint8) if self._shared is None else self._shared.bytes
        self._inbox, self._name = inbox, ""
        self._loan: Any = None
        self.copied_bytes = 0  # What the inbox is to copy of this loan, if it may not keep the block.
        self.flags, self.bytes = np.split(self._memory, [_FLAG_BYTES])
        self.flags[:] = 0

    def lend(self, start: int, shape: tuple[int, ...]) -> Any:
        """Some bytes as a tensor or, for an inbox, as what arrives there as one. Parts of a loan travel together."""
        if self._loan is None:
            self.flags[_LENT], self.flags[_ON_ITS_WAY] = True, self._inbox is not None
            if self._inbox is None:
                self._loan = _borrow(self._memory)
            else:
                memory, self._name = None if self._name else self._shared, self._name or secrets.token_hex(16)
                self._loan = _OnArrival(Inbox.receive, self._inbox, self._name, memory, self.copied_bytes)
        return _part(self._loan, start, shape) if self._inbox is None else _OnArrival(_part, self._loan, start, shape)

    def end_loan(self) -> None:
        """Say that no more parts are lent, so that the block is free once those are let go."""
        self._loan = None

    def drop(self) -> None:
        if self._shared is not None and not self.flags.any():
            self._shared.shrink(_FLAG_BYTES)
        self.flags[_DROPPED] = True


class Blocks:
    """The blocks of one decoder. In a worker, `inbox` is the id of the Inbox that gets their frames.

    There they take at most `max_bytes`, or what the requests in flight need if that is more. The receiver may keep
    a block only while that leaves room for those requests, and otherwise copies it. `largest` is the
    size that they are expected to reach.
    """

    def __init__(self, inbox: int | None = None, max_bytes: float = math.inf, largest: int = 0) -> None:
        self._inbox, self._max_bytes, self._kept, self._largest = inbox, max_bytes, list[Block](), largest

    def take(self, size: int) -> Block:
        """A free block of at least `size` bytes."""
        self._largest = max(self._largest, size)
        free = [block for block in self._kept if not block.flags.any()]
        if (block := next((block for block in free if len(block.bytes) >= size), None)) is None:
            oldest = self._kept[:1] if len(self._kept) >= _MAX_KEPT and self._inbox is None else []
            for other in free or oldest:
                other.drop()
            self._kept = [other for other in self._kept if not other.flags[_DROPPED]]
            self._kept.append(block := Block(size, self._inbox))
        held = [other for other in self._kept if other is block or (other.flags.any() and not other.copied_bytes)]
        room = self._max_bytes - REQUESTS_PER_WORKER * (self._largest + _FLAG_BYTES)
        may_stay = len(held) < _MAX_KEPT and sum(len(other.bytes) + _FLAG_BYTES for other in held) <= room
        block.copied_bytes = 0 if may_stay else size
        return block
