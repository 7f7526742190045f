"""Putting a set of shards in place: all are written aside first, so a failed job replaces nothing."""

import contextlib
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from streamvid.errors import InputError, ShardError
from streamvid.shards import format as fmt
from streamvid.shards.writer import ShardFile
from streamvid.storage.locking import Lock

_LOCK = re.compile(r"\.packing-\d+-of-(?P<parts>\d+)\.lock")
_JOB = re.compile(r"\.unfinished-[0-9a-f]{16}(?:-(?P<part>\d+))?")
_LOCK_WAIT_SECONDS = 0.5  # Another job holds a lock for a moment to see whether it is free.


def _is_ours(path: Path) -> bool:
    """Whether streamvid wrote this file, and under this name. A shard that was renamed is the user's."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(fmt.HEADER_BYTES)
    try:
        stamp = fmt.parse_header(start, path.name).stamp
    except ShardError:
        return fmt.has_header(start)
    return path.name == fmt.shard_name(stamp.number, stamp.shards)


def own_shards(folder: Path) -> list[Path]:
    """The shards that streamvid put into a folder."""
    return sorted(path for path in folder.glob("*.tar") if path.stem.isdecimal() and _is_ours(path))


class Staging:
    """The right to write shards into `folder`, from its making until `close`, and a hidden place for them.

    Only the different parts of one job, `part` = (i, n), may have a folder at the same time.
    """

    def __init__(self, folder: Path, *, part: tuple[int, int] = (0, 1), overwrite: bool, overwrite_option: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
        self.folder, self.part, self._is_new = folder, part, not folder.exists()
        self._overwrite, self._overwrite_option = overwrite, overwrite_option
        self.begin("0" * 16)  # No job has this id, so until one begins, all are others.
        self._lock = Lock(folder / f".packing-{part[0]}-of-{part[1]}.lock")
        if not self._lock.acquire(_LOCK_WAIT_SECONDS) or self._has_rival():
            self.close()
            raise ShardError(f"Another job is writing shards into {folder}. Wait for it, or choose another folder.")

    def _has_rival(self) -> bool:
        for path in self.folder.glob(".packing-*.lock"):
            if (name := _LOCK.fullmatch(path.name)) and int(name["parts"]) != self.part[1]:
                if not (other := Lock(path)).acquire(_LOCK_WAIT_SECONDS):
                    return True
                other.release()
        return False

    def close(self) -> None:
        self._lock.release()
        if self._is_new:
            with contextlib.suppress(OSError):  # It stays unless it is empty.
                self.folder.rmdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def begin(self, job_id: str) -> None:
        """Name the hidden folder, by 16 hex digits. A job with the same `job_id` finds its shards again."""
        self.path = self.folder / f".unfinished-{job_id}-{self.part[0]}"

    def jobs(self) -> list[Path]:
        """The hidden folders of this job, and of the interrupted ones that it replaces."""
        part, parts = self.part
        return [
            path
            for path in sorted(self.folder.glob(".unfinished-*"))
            if (name := _JOB.fullmatch(path.name)) and (parts == 1 or name["part"] == str(part))
        ]

    def check_free(self, names: Sequence[str], *, allowed: frozenset[str] = frozenset()) -> None:
        """Raise if writing `names` would replace another program's file, or shards that are not `allowed` or asked."""
        ours = own_shards(self.folder)
        for path in sorted({self.folder / name for name in names} - set(ours)):
            if path.exists() and path.stat().st_size:
                raise ShardError(
                    f"{path} is in the way, and streamvid did not put it there. Move it, or choose another folder."
                )
        taken = [path for path in ours if path.name not in allowed]
        if taken and not self._overwrite:
            raise ShardError(
                f"{self.folder} already holds shards, such as {taken[0].name}. "
                f"Choose another folder, or pass {self._overwrite_option} to replace them."
            )

    def staged(self, number: int) -> Path:
        """Where shard `number` waits once it is whole."""
        return self.path / self.staged_name(number)

    @staticmethod
    def staged_name(number: int) -> str:
        return f"{number}.whole"

    def new_shard(
        self, number: int, *, dataset: str, classes: Mapping[str, Sequence[str]], **history: Sequence[str]
    ) -> ShardFile:
        """The caller either has it finished, or abandons it."""
        self.path.mkdir(parents=True, exist_ok=True)
        return ShardFile(self.path / f"{number}.part", number, dataset=dataset, classes=classes, **history)

    def finish(self, shard: ShardFile, stamp: fmt.Stamp) -> fmt.Header:
        header = shard.finish(stamp)
        shard.path.replace(self.staged(stamp.number))
        return header

    def publish(self, numbers: Sequence[int], shards: int) -> str:
        """Move these of a set's `shards` into place, remove those of older sets, and return the set's pattern."""
        names = [fmt.shard_name(number, shards) for number in range(shards)]
        written = [names[number] for number in numbers]
        self.check_free(written, allowed=frozenset(names) - set(written))
        for number in numbers:
            self.staged(number).replace(self.folder / names[number])
        for stale in set(own_shards(self.folder)) - {self.folder / name for name in names}:
            stale.unlink(missing_ok=True)
        self.discard()
        return self.pattern(shards)

    def pattern(self, shards: int) -> str:
        return str(self.folder / f"<{fmt.shard_name(0, shards)[:-4]}..{fmt.shard_name(shards - 1, shards)[:-4]}>.tar")

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def discard_other_jobs(self) -> None:
        for job in set(self.jobs()) - {self.path}:
            shutil.rmtree(job, ignore_errors=True)
