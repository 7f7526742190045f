"""Putting a set of shards in place: all are written aside first, so a failed job replaces nothing."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from streamvid.errors import ShardError
from streamvid.shards.format import shard_name
from streamvid.shards.writer import ShardFile


class Staging:
    """A hidden folder inside `folder`, for one job's shards. A job with the same `job_id` finds them again."""

    def __init__(self, folder: Path, job_id: str, *, overwrite: bool, overwrite_option: str) -> None:
        self.folder, self.path = folder, folder / f".unfinished-{job_id}"
        self._overwrite, self._overwrite_option = overwrite, overwrite_option

    def _existing(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*.tar") if re.fullmatch(r"\d+", path.stem))

    def check_free(self, *, allowed: frozenset[str] = frozenset()) -> None:
        """Raise unless overwriting was asked for, or the folder holds no shards but those `allowed`."""
        taken = [path for path in self._existing() if path.name not in allowed]
        if taken and not self._overwrite:
            raise ShardError(
                f"{self.folder} already holds shards, such as {taken[0].name}. "
                f"Choose another folder, or pass {self._overwrite_option} to replace them."
            )

    def staged(self, number: int) -> Path:
        """Where shard `number` waits once it is whole."""
        return self.path / f"{number}.whole"

    @contextlib.contextmanager
    def shard(self, number: int, *, dataset: str, classes: Mapping[str, Sequence[str]]) -> Iterator[ShardFile]:
        """A new shard. The block must call `finish` on it; after an error nothing is left of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        shard = ShardFile(self.path / f"{number}.part", number, dataset=dataset, classes=classes)
        try:
            yield shard
            shard.path.replace(self.staged(number))
        finally:
            shard.abandon()

    def publish(self, numbers: Sequence[int], shards: int) -> str:
        """Move these of a set's `shards` into place, remove those of older sets, and return the set's pattern."""
        names = [shard_name(number, shards) for number in range(shards)]
        self.check_free(allowed=frozenset(names) - {names[number] for number in numbers})
        for number in numbers:
            self.staged(number).replace(self.folder / names[number])
        for stale in set(self._existing()) - {self.folder / name for name in names}:
            stale.unlink(missing_ok=True)
        self.discard()
        return str(self.folder / f"<{names[0][:-4]}..{names[-1][:-4]}>.tar")

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def discard_other_jobs(self) -> None:
        """Remove what interrupted jobs left in the folder."""
        for path in self.folder.glob(".unfinished-*"):
            shutil.rmtree(path, ignore_errors=True)
