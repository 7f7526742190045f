"""Writing shards from Python."""

import contextlib
import hashlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self, SupportsFloat

from streamvid.errors import (
    InputError,
    InputFileError,
    InputTypeError,
    ShardError,
    VideoError,
    require_above_zero,
    require_between,
    require_type,
    require_whole,
)
from streamvid.labels import plain_json
from streamvid.shards import SHARD_BYTES, Ready, Sample, ShardFile, Staging, Stamp, shard_name
from streamvid.shards.format import Header
from streamvid.shards.line import PreparingLine, prepare_whole
from streamvid.shards.writer import write_header
from streamvid.storage import file_version

_log = logging.getLogger("streamvid")
_MAX_NAMED = 20


@contextlib.contextmanager
def _unchanged(path: Path) -> Iterator[None]:
    before = file_version(path.stat())
    yield
    if file_version(path.stat()) != before:
        raise VideoError("it changed while it was read")


def _remove(copy: Path) -> None:
    """A video's working files."""
    copy.unlink(missing_ok=True)
    copy.with_suffix(".mp4").unlink(missing_ok=True)


class ShardWriter:
    """Writes `folder/000.tar`, `001.tar` and so on. They appear when it closes; after an error, none does.

    While a writer is open, no other job can write shards into its folder.

    Args:
        folder: Where the shards go.
        classes: The class names of the label "class", or a dict from several labels to their class names.
        resize: Encode videos again with this short side in pixels, exactly as `pack --resize` does.
        workers: Processes that decode and resize. With 0, `write` does that itself. Otherwise `write` only copies the
            video aside, and `close` puts all good videos in place and then raises VideoError for any that were bad.
        shard_bytes: A shard ends once it holds this many.
        overwrite: Whether to replace the shards in `folder`.

    Raises:
        InputError: The folder holds shards or is in use, or a label is no class.
        VideoError: A video cannot be decoded.

    Example:
        >>> with sv.ShardWriter("small", resize=32, overwrite=True) as writer:
        ...     writer.write(next(Path("videos").rglob("*.mp4")), fields={"caption": "It moves."})
        >>> sv.Dataset("small")[0].fields["caption"]
        'It moves.'
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        classes: Sequence[str] | Mapping[str, Sequence[str]] = (),
        resize: int | None = None,
        workers: int = 0,
        shard_bytes: int = SHARD_BYTES,
        overwrite: bool = False,
    ) -> None:
        require_type(str | os.PathLike, "a path", folder=folder)
        require_above_zero(shard_bytes=shard_bytes)
        require_whole(0, workers=workers)
        if resize is not None:
            require_whole(resize=resize)
            require_between(16, 4096, resize=resize)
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
        self._resize = resize and int(resize)
        self._line = PreparingLine[Sample](self._resize, int(workers)) if workers else None
        self._bad: list[str] = []  # What went wrong in the workers.
        self._written = 0
        self.pattern: str | None = None  # What to pass to Dataset, once closed.

    def _class_number(self, label: str, value: int | str) -> int:
        if label not in self._classes:
            raise InputError(f"The writer has no classes for the label {label!r}. Pass them as classes=.")
        require_type(str | SupportsFloat, "a class name or number", label=value)
        try:
            is_whole = isinstance(value, str | int) or float(value).is_integer()
        except (TypeError, ValueError, RuntimeError):  # As NumPy and torch refuse several values.
            raise InputTypeError(f"{label!r} takes one class, not {value!r}. Store arrays as fields=.") from None
        if not is_whole:
            raise InputError(f"{value!r} is no class number for {label!r}. Store scores and fractions as fields=.")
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
        fields: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a video file, or its bytes. Labels are class names or numbers; `label` is short for "class".

        `source` is the name that batches report, by default the file's. `fields` are JSON values, arrays or tensors;
        `metadata` is another name for them. If the video or its labels are refused, the writer is unchanged and can
        go on.
        """
        if self.pattern is not None:
            raise InputError("This ShardWriter is closed.")
        require_type(str | os.PathLike | bytes, "a path or bytes", video=video)
        require_type(str | None, "text", source=source, split=split)
        require_type(Mapping | None, "a dict", labels=labels, fields=fields, metadata=metadata)
        if fields is not None and metadata is not None:
            raise InputError("fields and metadata are one thing. Pass only fields.")
        if not isinstance(video, bytes) and not Path(video).is_file():
            raise InputFileError(f"{video} is not a file.")
        try:
            stored = plain_json(dict(fields or metadata or {}))
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"{'fields' if fields else 'metadata'} must be plain JSON: {error}.") from None
        if self._resize and stored.setdefault("short_side", self._resize) != self._resize:
            raise InputError("The field short_side records resize=. Give yours another name.")
        source = source or (f"{self._written}.video" if isinstance(video, bytes) else Path(video).name)
        given = {**(labels or {}), **({} if label is None else {"class": label})}
        numbers = {name: self._class_number(name, value) for name, value in given.items()}
        sample = Sample(source, numbers, (split or "",), stored)
        self._staging.path.mkdir(parents=True, exist_ok=True)
        copy = self._staging.path / f"{self._written}.source"
        try:
            self._take(sample, video if isinstance(video, bytes) else Path(video), copy)
        except VideoError as error:
            _remove(copy)
            raise VideoError(f"{source} cannot be packed: {error}.") from None
        self._written += 1
        self._collect(everything=False)

    def _take(self, sample: Sample, video: Path | bytes, copy: Path) -> None:
        """Workers get a copy, since the caller may reuse the file as soon as `write` returns."""
        if isinstance(video, bytes):
            copy.write_bytes(video)
            video = copy
        elif self._line:
            with _unchanged(video):
                shutil.copyfile(video, copy)
        if self._line:
            self._line.put(sample, copy, copy.with_suffix(".mp4"))
            return
        with self._open_shard().undoing_errors(), _unchanged(video):
            self._store(sample, prepare_whole(video, self._resize, copy.with_suffix(".mp4")))
        self._done_with(copy)

    def _collect(self, *, everything: bool) -> None:
        if self._line is None:
            return
        for sample, copy, outcome in self._line.take(everything=everything):
            if isinstance(outcome, str):
                self._bad.append(f"{sample.source} cannot be packed: {outcome}.")
                _log.warning("%s", self._bad[-1])
            else:
                with self._open_shard().undoing_errors():
                    self._store(sample, outcome)
            self._done_with(copy)

    def _open_shard(self) -> ShardFile:
        if self._shard is None:
            self._shard = self._staging.new_shard(len(self._headers), dataset="custom", classes=self._classes)
        return self._shard

    def _store(self, sample: Sample, ready: Ready) -> None:
        extension = "mp4" if self._resize else PurePosixPath(sample.source).suffix[1:]
        with ready.path.open("rb") as file:
            self._open_shard().add(sample, file, extension, ready.facts, ready.source_content)
        for note in filter(None, ready.notes):
            _log.warning("%s is %s.", sample.source, note)

    def _done_with(self, copy: Path) -> None:
        _remove(copy)
        if self._shard and self._shard.size >= self._shard_bytes:
            self._finish_shard()

    def _finish_shard(self) -> None:
        if self._shard is not None:
            self._headers.append(self._staging.finish(self._shard, Stamp("", len(self._headers), 0)))
            self._shard = None

    def close(self) -> None:
        if self.pattern is not None:
            return
        try:
            self._collect(everything=True)
        except BaseException:
            self._abandon()
            raise
        bad = "".join(f"\n  {line}" for line in self._bad[:_MAX_NAMED])
        with self._staging:
            if self._shard is not None and not len(self._shard):
                self._abandon_shard()
            self._finish_shard()
            if not self._headers:
                self._staging.discard()
                raise ShardError(f"No video was written to {self._staging.folder}.{bad}")
            set_id, count = hashlib.sha256(repr(self._headers).encode()).hexdigest()[:32], len(self._headers)
            for number, header in enumerate(self._headers):
                write_header(self._staging.staged(number), header._replace(stamp=Stamp(set_id, number, count)))
            self.pattern = self._staging.publish(range(count), count)
        if bad:
            raise VideoError(f"{len(self._bad):,} video(s) were left out. All others are in {self.pattern}.{bad}")

    def _abandon(self) -> None:
        with self._staging:
            if self._line:
                self._line.stop()
            self._abandon_shard()
            self._staging.discard()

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
            self._abandon()
