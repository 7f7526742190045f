"""Writing shards from Python."""

import contextlib
import hashlib
import io
import json
import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self, SupportsFloat

from streamvid.errors import (
    InputError,
    InputFileError,
    InputTypeError,
    ShardError,
    VideoError,
    require_above_zero,
    require_type,
)
from streamvid.shards import SHARD_BYTES, Sample, ShardFile, Staging, Stamp, shard_name, video_facts
from streamvid.shards.format import Header
from streamvid.shards.writer import write_header
from streamvid.storage import file_version
from streamvid.video import damage_note, scan


@contextlib.contextmanager
def _opened_unchanged(video: str | os.PathLike[str] | bytes) -> Iterator[BinaryIO]:
    if isinstance(video, bytes):
        yield io.BytesIO(video)
        return
    with Path(video).open("rb") as file:
        before = file_version(os.fstat(file.fileno()))
        yield file
        if file_version(os.fstat(file.fileno())) != before:
            raise VideoError("it changed while it was read")


class ShardWriter:
    """Writes `folder/000.tar`, `001.tar` and so on. They appear when it closes; after an error, none does.

    `classes` lists the class names of the label "class", or maps several labels to their class names.
    A shard ends once it holds `shard_bytes`. While a writer is open, no other job can write shards into its folder.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        classes: Sequence[str] | Mapping[str, Sequence[str]] = (),
        shard_bytes: int = SHARD_BYTES,
        overwrite: bool = False,
    ) -> None:
        require_type(str | os.PathLike, "a path", folder=folder)
        require_above_zero(shard_bytes=shard_bytes)
        by_label = classes if isinstance(classes, Mapping) else {} if classes is None else {"class": classes}
        for names in by_label.values():
            if not isinstance(names, Iterable):
                raise InputTypeError(f"classes must list the class names, not {names!r}.")
        self._classes = {label: list(map(str, names)) for label, names in by_label.items()}
        if not isinstance(classes, Mapping) and not self._classes.get("class"):
            self._classes = {}
        self._numbers = {label: {name: i for i, name in enumerate(names)} for label, names in self._classes.items()}
        self._staging = Staging(Path(folder), overwrite=overwrite, overwrite_option="overwrite=True")
        self._staging.begin(secrets.token_hex(8))
        try:
            self._staging.check_free([shard_name(0, 1)])
        except BaseException:
            self._staging.close()
            raise
        self._shard_bytes = shard_bytes
        self._headers: list[Header] = []
        self._shard: ShardFile | None = None
        self._written = 0
        self.pattern: str | None = None  # What to pass to Dataset, once closed.

    def _class_number(self, label: str, value: int | str) -> int:
        if label not in self._classes:
            raise InputError(f"The writer has no classes for the label {label!r}. Pass them as classes=.")
        require_type(str | SupportsFloat, "a class name or number", label=value)
        if not isinstance(value, str) and not float(value).is_integer():
            raise InputError(f"{value!r} is no class number for {label!r}. Store scores and fractions as metadata=.")
        number = self._numbers[label].get(value, -1) if isinstance(value, str) else int(value)
        if not 0 <= number < len(self._classes[label]):
            raise InputError(f"{value!r} is not one of the {len(self._classes[label])} classes of {label!r}.")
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
            raise InputError("This ShardWriter is closed.")
        require_type(str | os.PathLike | bytes, "a path or bytes", video=video)
        require_type(str | None, "text", source=source, split=split)
        require_type(Mapping | None, "a dict", labels=labels, metadata=metadata)
        if not isinstance(video, bytes) and not Path(video).is_file():
            raise InputFileError(f"{video} is not a file.")
        try:
            metadata = json.loads(json.dumps(dict(metadata or {})))
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"metadata must be plain JSON: {error}.") from None
        source = source or (f"{self._written}.video" if isinstance(video, bytes) else Path(video).name)
        given = {**(labels or {}), **({} if label is None else {"class": label})}
        numbers = {name: self._class_number(name, value) for name, value in given.items()}
        sample = Sample(source, numbers, (split or "",), metadata or {})
        if self._shard is None:
            self._shard = self._staging.new_shard(len(self._headers), dataset="custom", classes=self._classes)
        try:
            with self._shard.undoing_errors(), _opened_unchanged(video) as file:
                self._shard.add(sample, file, PurePosixPath(source).suffix[1:], video_facts(table := scan(file)))
        except VideoError as error:
            raise VideoError(f"{source} cannot be packed: {error}.") from None
        if note := damage_note(len(table), table.lost, table.flawed):
            logging.getLogger("streamvid").warning("%s is %s.", source, note)
        self._written += 1
        if self._shard.size >= self._shard_bytes:
            self._finish_shard()

    def _finish_shard(self) -> None:
        if self._shard is not None:
            self._headers.append(self._staging.finish(self._shard, Stamp("", len(self._headers), 0)))
            self._shard = None

    def close(self) -> None:
        if self.pattern is not None:
            return
        with self._staging:
            if self._shard is not None and not len(self._shard):
                self._abandon_shard()
            self._finish_shard()
            if not self._headers:
                self._staging.discard()
                raise ShardError(f"No video was written to {self._staging.folder}.")
            set_id, count = hashlib.sha256(repr(self._headers).encode()).hexdigest()[:32], len(self._headers)
            for number, header in enumerate(self._headers):
                write_header(self._staging.staged(number), header._replace(stamp=Stamp(set_id, number, count)))
            self.pattern = self._staging.publish(range(count), count)

    def _abandon_shard(self) -> None:
        if self._shard is not None:
            self._shard.abandon()
            self._shard = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None:
            self.close()
        else:
            with self._staging:
                self._abandon_shard()
                self._staging.discard()
