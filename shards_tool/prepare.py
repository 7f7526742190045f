"""The heavy part of packing, done in worker processes: getting each file's videos ready to be stored."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shards_tool.layouts import Entry
from streamvid import VideoError
from streamvid.shards import VideoFacts
from streamvid.video import scan
from streamvid.writer import video_facts


class Ready(NamedTuple):
    path: Path
    facts: VideoFacts
    temporary: bool = False  # Whether `path` is ours, to be deleted once it is stored.
    note: str = ""


Outcome = Ready | str  # A string says why the entry cannot be packed.


@dataclass(frozen=True)
class Preparer:
    folder: Path

    def __call__(self, entries: list[Entry]) -> list[Outcome]:
        """Prepare the entries that come from one file."""
        path = self.folder / entries[0].file
        try:
            with path.open("rb") as file:
                return [Ready(path, video_facts(scan(file)))] * len(entries)
        except VideoError as error:
            return [str(error)] * len(entries)
        except OSError as error:
            if error.filename != str(path):
                raise
            return [f"it cannot be read ({error.strerror})"] * len(entries)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def prepare_in_order(
    entries: list[Entry], preparer: Preparer, workers: int, progress: Callable[[int], object]
) -> Iterator[Outcome]:
    """Each entry's outcome, in order. A file is read once, however many entries come from it."""
    places_by_file: dict[str, list[int]] = {}
    for place, entry in enumerate(entries):
        places_by_file.setdefault(entry.file, []).append(place)
    jobs = deque(places_by_file.values())
    running: deque[tuple[list[int], Future[list[Outcome]]]] = deque()
    done: dict[int, Outcome] = {}
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(max(min(workers, len(jobs)), 1), initializer=_follow_parent) as pool:
        try:
            for place in range(len(entries)):
                while place not in done:
                    while jobs and len(running) < 16 * workers:
                        places = jobs.popleft()
                        running.append((places, pool.submit(preparer, [entries[i] for i in places])))
                    places, future = running.popleft()
                    done.update(zip(places, future.result(), strict=True))
                    progress(len(places))
                yield done.pop(place)
        except BrokenProcessPool:
            raise VideoError(f"A worker died at or soon after {entries[place].file}. Was memory short?") from None
        finally:
            if running:
                for process in set(multiprocessing.active_children()) - others:
                    process.kill()
