"""Memory that two processes can map."""

import functools
import logging
import mmap
import os
import shutil
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_SMALL_BYTES = 1 << 27


def _mapped(handle: Any, size: int) -> NDArray[np.uint8]:
    descriptor = handle.detach()
    try:
        return np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
    finally:
        os.close(descriptor)


class Shared:
    """`bytes` here, and an array of the same bytes where it is unpickled.

    On Linux it is a file in memory with no name, which the size of /dev/shm does not limit.
    """

    def __init__(self, size: int) -> None:
        self._tensor = None
        if hasattr(os, "memfd_create"):
            self._descriptor = os.memfd_create("streamvid")
            weakref.finalize(self, os.close, self._descriptor)
            os.ftruncate(self._descriptor, size)
            self.bytes = np.frombuffer(mmap.mmap(self._descriptor, size), np.uint8)
        else:  # As torch's own collate function does.
            self._tensor = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
            self.bytes = self._tensor.numpy()

    def shrink(self, size: int) -> None:
        """Give the bytes beyond `size` back to the system, even while another process maps them."""
        if self._tensor is None:
            os.ftruncate(self._descriptor, size)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._tensor is not None:
            return np.asarray, (self._tensor,)
        return _mapped, (reduction.DupFd(self._descriptor), len(self.bytes))


@functools.cache
def note_small_shm() -> None:
    if os.path.isdir("/dev/shm") and (size := shutil.disk_usage("/dev/shm").total) < _SMALL_BYTES:  # noqa: PTH112
        logging.getLogger("streamvid").warning(
            "streamvid: shared memory (/dev/shm) has only %d MB. The loader does without it, but NCCL and torch's own "
            "DataLoader may need a larger --shm-size.",
            size >> 20,
        )
