"""The heavy part of packing, done in worker processes: getting each file's videos ready to be stored."""

import errno
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shards_tool.layouts import Entry
from shards_tool.layouts.listing import scrambled
from shards_tool.pool import worker_pool
from shards_tool.transcode import WHOLE, transcode
from streamvid import StreamvidError, VideoError
from streamvid.shards import VideoFacts, content_of
from streamvid.video import scan
from streamvid.writer import video_facts

# Errors in opening a source that are about that file. Any other is the machine's, and could hit a good video.
_FILE_FAULTS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP)


class Ready(NamedTuple):
    path: Path
    facts: VideoFacts
    note: str = ""
    source_content: int | None = None  # Set if `path` is a transcoded copy.


Outcome = Ready | str  # A string says why the entry cannot be packed.


@dataclass(frozen=True)
class Preparer:
    folder: Path
    short_side: int | None  # None keeps the original bytes.
    spool: Path  # Where transcoded videos wait for their shard.

    def _transcoded(self, file: BinaryIO, entries: list[Entry], short_side: int) -> Iterator[Outcome]:
        self.spool.mkdir(parents=True, exist_ok=True)
        paths = [self.spool / f"{scrambled(entries[0].file).hex()[:32]}-{number}.mp4" for number in range(len(entries))]
        cuts = transcode(file, [entry.span or WHOLE for entry in entries], paths, short_side)
        content = content_of(file)
        for path, cut in zip(paths, cuts, strict=True):
            if not cut.frames:
                yield "it starts after the recording ends"
                continue
            note = (
                f"clipped, since it runs {cut.missing_seconds:.2f} s past the recording's end"
                if cut.missing_seconds
                else ""
            )
            with path.open("rb") as clip:
                yield Ready(path, video_facts(scan(clip)), note, content)

    def __call__(self, entries: list[Entry]) -> list[Outcome]:
        """Prepare the entries that come from one file."""
        path = self.folder / entries[0].file
        try:
            with path.open("rb") as file:
                if self.short_side is not None:
                    return list(self._transcoded(file, entries, self.short_side))
                return [Ready(path, video_facts(scan(file)))] * len(entries)
        except VideoError as error:
            return [str(error)] * len(entries)
        except (OSError, MemoryError) as error:
            if isinstance(error, OSError) and error.filename == str(path) and error.errno in _FILE_FAULTS:
                return [f"it cannot be read ({error.strerror})"] * len(entries)
            cause = (error.strerror or error) if isinstance(error, OSError) else "Out of memory"
            raise StreamvidError(
                f"Packing stopped at {path}, and the machine is at fault: {cause}. "
                "Mend that, or lower --workers. The same command then goes on."
            ) from None


def prepare_in_order(
    entries: list[Entry], preparer: Preparer, workers: int, progress: Callable[[int], object]
) -> Generator[Outcome, None, None]:
    """Each entry's outcome, in order. A file is read once, however many entries come from it."""
    places_by_file: dict[str, list[int]] = {}
    for place, entry in enumerate(entries):
        places_by_file.setdefault(entry.file, []).append(place)
    jobs = deque(places_by_file.values())
    running: deque[tuple[list[int], Future[list[Outcome]]]] = deque()
    done: dict[int, Outcome] = {}
    with worker_pool(min(workers, len(jobs))) as pool:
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
