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
from shards_tool.sources import Encoding, content_at
from streamvid import StreamvidError, VideoError
from streamvid.shards import VideoFacts, video_facts
from streamvid.video import WHOLE, damage_note, scan, transcode, write_movie

# Errors in opening a source that are about that file. Any other is the machine's, and could hit a good video.
_FILE_FAULTS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP)


class Ready(NamedTuple):
    path: Path
    facts: VideoFacts
    notes: tuple[str, ...] = ()  # What the user should know of it. Any may be empty.
    source_content: int | None = None  # Set if `path` was made from the source, and is to be deleted once it is stored.


Outcome = Ready | str  # A string says why the entry cannot be packed.


@dataclass(frozen=True)
class Preparer:
    folder: Path
    encoding: Encoding
    spool: Path  # Where the videos that are made here wait for their shard.

    def _spooled(self, entries: list[Entry], name: str) -> Path:
        self.spool.mkdir(parents=True, exist_ok=True)
        return self.spool / f"{scrambled(entries[0].file).hex()[:32]}-{name}"

    def _transcoded(self, file: BinaryIO, entries: list[Entry], short_side: int, content: int) -> Iterator[Outcome]:
        paths = [self._spooled(entries, f"{number}.mp4") for number in range(len(entries))]
        spans = [entry.span or WHOLE for entry in entries]
        cuts, damage = transcode(file, spans, paths, short_side, tone_map=self.encoding.tone_map)
        damage = f"its recording is {damage}" if damage and entries[0].span else damage
        for path, cut in zip(paths, cuts, strict=True):
            if not cut.frames:
                yield cut.note
                continue
            with path.open("rb") as clip:
                yield Ready(path, video_facts(scan(clip)), (cut.note, damage), content)
            damage = ""

    def _prepared(self, video: Path, entries: list[Entry], source: Path) -> list[Outcome]:
        with video.open("rb") as file:
            if self.encoding.short_side is not None:
                return list(self._transcoded(file, entries, self.encoding.short_side, content_at(source)))
            table = scan(file)
        notes = (damage_note(len(table), table.lost, table.flawed),)
        return [Ready(video, video_facts(table), notes, None if video == source else content_at(source))]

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
