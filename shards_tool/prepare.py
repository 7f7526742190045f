"""The heavy part of packing, done in worker processes: getting each file's videos ready to be stored."""

import errno
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

from shards_tool.layouts import Entry
from shards_tool.layouts.listing import scrambled
from shards_tool.sources import Encoding, content_at
from streamvid import StreamvidError, VideoError
from streamvid.shards import Ready, prepare_video, worker_pool
from streamvid.video import WHOLE, write_movie

# Errors in opening a source that are about that file. Any other is the machine's, and could hit a good video.
_FILE_FAULTS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP)


Outcome = Ready | str  # A string says why the entry cannot be packed.


@dataclass(frozen=True)
class Preparer:
    folder: Path
    encoding: Encoding
    spool: Path  # Where the videos that are made here wait for their shard.

    def _spooled(self, entries: list[Entry], name: str) -> Path:
        self.spool.mkdir(parents=True, exist_ok=True)
        return self.spool / f"{scrambled(entries[0].file).hex()[:32]}-{name}"

    def _prepared(self, video: Path, entries: list[Entry], source: Path) -> list[Outcome]:
        short_side = self.encoding.short_side
        cuts = [(e.span or WHOLE, self._spooled(entries, f"{n}.mp4")) for n, e in enumerate(entries) if short_side]
        outcomes = prepare_video(video, short_side, cuts, tone_map=self.encoding.tone_map)
        if video == source:
            return outcomes
        return [one if isinstance(one, str) else one._replace(source_content=content_at(source)) for one in outcomes]

    def _of_frames(self, folder: Path, entries: list[Entry]) -> list[Outcome]:
        assert self.encoding.fps is not None
        movie = self._spooled(entries, "frames.mov")
        note = write_movie(folder, self.encoding.frames, self.encoding.fps, movie)
        outcomes = self._prepared(movie, entries, folder)
        if self.encoding.short_side is not None:
            movie.unlink()
        return [one if isinstance(one, str) else one._replace(notes=(*one.notes, note)) for one in outcomes]

    def __call__(self, entries: list[Entry]) -> list[Outcome]:
        """Prepare the entries that come from one source. Only cuts, which are encoded again, can share one."""
        path = self.folder / entries[0].file
        try:
            return self._of_frames(path, entries) if path.is_dir() else self._prepared(path, entries, path)
        except VideoError as error:
            return [str(error)] * len(entries)
        except (OSError, MemoryError) as error:
            is_about_it = isinstance(error, OSError) and Path(error.filename or "").is_relative_to(path)
            if isinstance(error, OSError) and is_about_it and error.errno in _FILE_FAULTS:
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
