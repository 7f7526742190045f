"""Writing shards from Python."""

import contextlib
import hashlib
import io
import json
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self

from streamvid.errors import ShardError, VideoError
from streamvid.shards import Sample, ShardFile, Staging, Stamp, VideoFacts
from streamvid.shards.format import Header
from streamvid.shards.writer import write_header
from streamvid.video import FrameTable, scan

SHARD_BYTES = 10**9


def video_facts(table: FrameTable) -> VideoFacts:
    """What a shard stores about a video."""
    return VideoFacts(
        table.to_bytes(), len(table), round(table.duration_seconds * 1000), *table.upright_size, table.codec
    )


class ShardWriter:
    """Writes `folder/000.tar`, `001.tar` and so on. They appear when it closes; after an error, none does.

    `classes` lists the class names of the label "class", or maps several labels to their class names.
    A shard ends once it holds `shard_bytes`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        classes: Sequence[str] | Mapping[str, Sequence[str]] = (),
        shard_bytes: int = SHARD_BYTES,
        overwrite: bool = False,
    ) -> None:
        by_label = classes if isinstance(classes, Mapping) else {"class": classes} if classes else {}
        self._classes = {label: list(map(str, names)) for label, names in by_label.items()}
        self._numbers = {label: {name: i for i, name in enumerate(names)} for label, names in self._classes.items()}
        self._staging = Staging(
            Path(folder), secrets.token_hex(8), overwrite=overwrite, overwrite_option="overwrite=True"
        )
        self._staging.check_free()
        self._shard_bytes = shard_bytes
        self._headers: list[Header] = []
        self._open = contextlib.ExitStack()
        self._shard: ShardFile | None = None
        self._written = 0
        self.pattern: str | None = None  # What to pass to Dataset, once closed.

    def _class_number(self, label: str, value: int | str) -> int:
        if label not in self._classes:
            raise ValueError(f"The writer has no classes for the label {label!r}. Pass them as classes=.")
        number = self._numbers[label].get(value, -1) if isinstance(value, str) else int(value)
        if not 0 <= number < len(self._classes[label]):
            raise ValueError(f"{value!r} is not one of the {len(self._classes[label])} classes of {label!r}.")
        return number

    def write(
        self,
        video: str | os.PathLike[str] | bytes,
        *,
        label: int | str | None = None,
        labels: Mapping[str, int | str] | None = None,
        split: str = "train",
        source: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a video file, or its bytes. Labels are class names or numbers; `label` is short for "class".

        `source` is the name that batches report, by default the file's. If the video or its labels are refused,
        the writer is unchanged and can go on.
        """
        if self.pattern is not None:
            raise ValueError("This ShardWriter is closed.")
        source = source or (f"{self._written}.video" if isinstance(video, bytes) else Path(video).name)
        given = {**(labels or {}), **({} if label is None else {"class": label})}
        numbers = {name: self._class_number(name, value) for name, value in given.items()}
        sample = Sample(source, numbers, (split,), json.loads(json.dumps(dict(metadata or {}))))
        file: BinaryIO = io.BytesIO(video) if isinstance(video, bytes) else Path(video).open("rb")  # noqa: SIM115
        with file:
            try:
                facts = video_facts(scan(file))
            except VideoError as error:
                raise VideoError(f"{source} cannot be packed: {error}.") from None
            if self._shard is None:
                new = self._staging.shard(len(self._headers), dataset="custom", classes=self._classes)
                self._shard = self._open.enter_context(new)
            self._shard.add(sample, file, PurePosixPath(source).suffix[1:], facts)
        self._written += 1
        if self._shard.size >= self._shard_bytes:
            self._finish_shard()

    def _finish_shard(self) -> None:
        if self._shard is not None:
            self._headers.append(self._shard.finish(Stamp("", len(self._headers), 0)))
            self._open.close()
            self._shard = None

    def close(self) -> None:
        if self.pattern is not None:
            return
        self._finish_shard()
        if not self._headers:
            raise ShardError(f"No video was written to {self._staging.folder}.")
        set_id, count = hashlib.sha256(repr(self._headers).encode()).hexdigest()[:32], len(self._headers)
        for number, header in enumerate(self._headers):
            write_header(self._staging.staged(number), header._replace(stamp=Stamp(set_id, number, count)))
        self.pattern = self._staging.publish(range(count), count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None:
            self.close()
        else:
            self._open.__exit__(*error)
            self._staging.discard()
