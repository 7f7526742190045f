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


class Spares(collections.deque[NDArray[np.uint8]]):
    """A thread's memory that is not in use. It is freed with the last result, unless something else holds this."""

    @classmethod
    def here(cls) -> "Spares":
        if (spares := getattr(_here, "spares", lambda: None)()) is None:
            spares = cls(maxlen=_MAX_SPARES)
            _here.spares = weakref.ref(spares)
        return spares

    def __reduce__(self) -> tuple[Any, ...]:
        return Spares, ()


def fresh(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, but in the memory of an earlier result to which nothing refers any more, if there is one."""
    spares = Spares.here()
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
