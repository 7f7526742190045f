"""Preparing videos in worker processes as they arrive, and handing them back in order."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Generic, TypeVar

from streamvid.errors import VideoError
from streamvid.shards.pool import worker_pool
from streamvid.shards.preparing import Ready, prepare_video
from streamvid.video import WHOLE

_AHEAD = 4  # Videos for each worker.
Tag = TypeVar("Tag")


def prepare_whole(video: Path, short_side: int | None, target: Path) -> Ready:
    """`prepare_video` for one uncut video, which is resized to `target` if at all."""
    (outcome,) = prepare_video(video, short_side, [(WHOLE, target)])
    if isinstance(outcome, str):
        raise VideoError(outcome)
    return outcome


class PreparingLine(Generic[Tag]):
    """Holds a few videos for each worker. A worker's death costs only the video that kills one on its own."""

    def __init__(self, short_side: int | None, workers: int) -> None:
        self._short_side, self._workers = short_side, workers
        self._jobs: deque[tuple[Tag, Path, Path]] = deque()
        self._futures: deque[Future[Ready]] = deque()  # Of the first jobs.
        self._pool: ProcessPoolExecutor | None = None
        self._stack = contextlib.ExitStack()

    def _start(self, count: int) -> None:
        if self._pool is None:
            # Only forked workers need no guard in the caller's script.
            pool = worker_pool(self._workers, "fork" if sys.platform == "linux" else None)
            self._pool = self._stack.enter_context(pool)
        for _, video, target in list(self._jobs)[len(self._futures) : count]:
            self._futures.append(self._pool.submit(prepare_whole, video, self._short_side, target))

    def put(self, tag: Tag, video: Path, target: Path) -> None:
        self._jobs.append((tag, video, target))
        with contextlib.suppress(BrokenProcessPool):  # `take` starts it again.
            self._start(len(self._jobs))

    def _first(self) -> Ready | str:
        for count in len(self._jobs), 1:
            try:
                self._start(count)
                return self._futures[0].result()
            except VideoError as error:
                return str(error)
            except BrokenProcessPool:
                self.stop()
        return "it ended the worker that decoded it"

    def take(self, *, everything: bool) -> Iterator[tuple[Tag, Path, Ready | str]]:
        """The oldest videos, until there is room for more. A string says why one is bad."""
        while len(self._jobs) > (0 if everything else _AHEAD * self._workers):
            yield self._jobs[0][0], self._jobs[0][1], self._first()
            self._jobs.popleft()
            if self._futures:
                self._futures.popleft()
        if everything:
            self._stack.close()

    def stop(self) -> None:
        """End the workers at once."""
        self._pool = None
        self._futures.clear()
        with contextlib.suppress(InterruptedError), self._stack:
            raise InterruptedError  # The pool does not wait for its work after an error.
