"""How CPU kernels are compiled: cached on disk, free of the GIL, and announced the first time."""

import contextlib
import functools
import hashlib
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event


@functools.cache
def _announce(cached: bool) -> None:
    outlook = "They are cached for later runs." if cached else "To keep them, set NUMBA_CACHE_DIR to a writable folder."
    logging.getLogger("streamvid").warning("streamvid: compiling CPU kernels. %s", outlook)


class _Announcer(event.Listener):
    def __init__(self, cached: bool) -> None:
        self._cached = cached

    def on_start(self, _: Any) -> None:
        _announce(self._cached)

    def on_end(self, _: Any) -> None:
        pass


def allocating_helper(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is inlined into them."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=True, **wrappers, **options)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Likewise, for a function that makes no array. It counts no references, which takes a lock in the inner loop."""
    return allocating_helper(function, _nrt=False)


@functools.cache
def _digest(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).digest()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    cached = False
    with contextlib.suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
        compiled.enable_caching()
        # Numba watches only the kernel's own file, but what it inlines lies beside that, or in this package.
        index, folders = compiled._cache._cache_file, (Path(inspect.getfile(function)), Path(__file__))
        index._source_stamp = index._source_stamp, *(_digest(path.parent) for path in folders)
        cached = True

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if compiled.overloads:
            return compiled(*args)
        with event.install_listener("numba:compile", _Announcer(cached)):
            return compiled(*args)

    return call
