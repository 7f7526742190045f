"""Worker processes that never outlive their command."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

_MAX_WINDOWS_WORKERS = 61


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextlib.contextmanager
def worker_pool(workers: int, start_method: str | None = None) -> Iterator[ProcessPoolExecutor]:
    """If the block ends early, the work in progress is not waited for."""
    workers = min(workers, _MAX_WINDOWS_WORKERS) if sys.platform == "win32" else workers
    with ProcessPoolExecutor(
        max(workers, 1), multiprocessing.get_context(start_method), initializer=_follow_parent
    ) as pool:
        try:
            yield pool
        except BaseException:
            for process in list((pool._processes or {}).values()):  # Only its own: the caller may have other children.
                process.kill()
            raise
