"""Copying workers' frames to a GPU straight from the blocks that they were decoded into.

Copying them into pinned memory first would take one thread longer than many workers take to decode them.
"""

import contextlib
import functools
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streamvid.loading.items import Group

Pending = deque[tuple[torch.cuda.Event, list[Group]]]  # Groups whose blocks are read until the event.


@functools.cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all epochs and loaders, since torch keeps the memory that a stream has freed for that stream alone."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def copying_to(device: torch.device) -> Iterator[torch.cuda.Stream]:
    # Leaving a stream selects the device that was current before, which would open a context there.
    with torch.cuda.device(device), torch.cuda.stream(stream := copy_stream(device)):
        yield stream


def _at_the_end_of(owner: object, function: Callable[..., None], *arguments: object) -> None:
    """Not in a forked child, which may not use CUDA, nor as the program exits."""
    process = os.getpid()

    def end() -> None:
        if process == os.getpid():
            function(*arguments)

    weakref.finalize(owner, end).atexit = False


def _unpin(device: torch.device, address: int) -> None:
    with torch.cuda.device(device):
        runtime: Any = torch.cuda.cudart()
        runtime.cudaHostUnregister(address)


def pin(memory: NDArray[np.uint8], device: torch.device) -> None:
    """Page-lock an array for as long as it lives. Where the driver refuses, copies from it are only slower."""
    with torch.cuda.device(device):
        runtime: Any = torch.cuda.cudart()
        if runtime.cudaHostRegister(memory.ctypes.data, memory.nbytes, 0) == runtime.cudaError.success:
            _at_the_end_of(memory, _unpin, device, memory.ctypes.data)
            return
        with contextlib.suppress(RuntimeError):  # torch reports the refusal at its next launch.
            torch.ones(1, device=device)


def _release(pending: Pending, kept: int) -> None:
    while pending and (len(pending) > kept or pending[0][0].query()):
        pending[0][0].synchronize()
        pending.popleft()


class Carrier:
    """Holds groups until their copies have ended, and waits for the oldest rather than hold over `max_held` lists."""

    def __init__(self, device: torch.device, max_held: int) -> None:
        self._device, self._max_held, self._pending = device, max_held, Pending()
        _at_the_end_of(self, _release, self._pending, 0)

    def carry(self, groups: list[Group]) -> list[Group]:
        """The same groups on the GPU, where only the copy stream may read them yet."""
        with copying_to(self._device) as stream:
            carried = [group.to(self._device, non_blocking=True) for group in groups]
            self._pending.append((stream.record_event(), groups))
        _release(self._pending, self._max_held)
        return carried

    def close(self) -> None:
        _release(self._pending, 0)
