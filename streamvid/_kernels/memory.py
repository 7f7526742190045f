"""Memory for large results. Touching new pages costs several times as much as filling them, so it is used again."""

import collections
import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MAX_SPARES = 4
_CACHE_LINE = 64
_here = threading.local()


def fresh(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, but in the memory of an earlier result to which nothing refers any more, if there is one.

    Only results keep the spare memory alive, so it is freed with the last of them.
    """
    spares = _here.spares() if hasattr(_here, "spares") else None
    if spares is None:
        spares = collections.deque(maxlen=_MAX_SPARES)
        _here.spares = weakref.ref(spares)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    for _ in range(len(spares)):
        if len(memory := spares.popleft()) == size + _CACHE_LINE:
            break
        spares.append(memory)
    else:
        memory = np.empty(size + _CACHE_LINE, np.uint8)
    # Through a memoryview, so that views of the result refer to it, and not straight to `memory`.
    result = np.frombuffer(memory.data[-memory.ctypes.data % _CACHE_LINE :][:size], dtype)
    weakref.finalize(result, spares.append, memory)
    return result.reshape(shape)
