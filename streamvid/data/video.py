"""One video, read by frame number."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from streamvid.data.cursor import Cursor
from streamvid.data.dataset import Dataset
from streamvid.data.job import Job, Take, require_small_enough
from streamvid.data.values import as_indices
from streamvid.data.videos import open_named
from streamvid.errors import InputIndexError, InputTypeError, naming, require_type
from streamvid.sampling import Size, View, checked_size
from streamvid.shards import Location
from streamvid.storage import Storage

_FRAMES_AT_ONCE = 8


class Video:
    """A video file or, as `data[i]`, a dataset's row. Frame n is frame n of a sequential decode, turned upright.

    A row that is a span counts from its own first frame, which is frame `first_frame` of the whole video.

    Args:
        path: Of any video that FFmpeg plays, or that file's bytes.
        tone_map: Whether HDR is tone-mapped to BT.709. If not, `read` gives the stored values.

    Attributes:
        path: For a row, its video's path below the packed folder.
        height, width: Of a frame, in stored pixels.
        timestamps: float64 (len,): when each frame is shown, in seconds.
        seconds, fps: How long it lasts, and its mean frame rate.
        labels, fields: A row's class numbers and fields, by name.

    Raises:
        ShardError, VideoError: The file is missing, or cannot be decoded.

    Example:
        >>> video = sv.Video(next(Path("videos").rglob("*.mp4")))
        >>> video.read([0, len(video) - 1], size=24).shape
        torch.Size([2, 3, 24, 32])
    """

    def __init__(self, path: str | os.PathLike[str] | bytes, *, tone_map: bool = True) -> None:
        require_type(str | os.PathLike | bytes, "the path of a video, or its bytes", path=path)
        if isinstance(path, bytes):
            location = Location(Storage().in_memory("The given bytes", path), "video", 0, len(path))
        else:
            location = Dataset.of_files([path]).location(0)
        self._open(location, slice(0, None), tone_map, None)

    @classmethod
    def of_row(cls, data: Dataset, row: int) -> Self:
        return cls._opened(data.location(row), data.span(row), data.tone_map, (data, row))

    @classmethod
    def _opened(cls, *arguments: Any) -> Self:
        video = cls.__new__(cls)
        video._open(*arguments)
        return video

    def _open(self, location: Location, span: slice, tone_map: bool, row: tuple[Dataset, int] | None) -> None:
        self._location, self._span, self._tone_map, self._row = location, span, tone_map, row
        self._file, self._table = open_named(location)
        self.path, self.first_frame = location.source, span.start
        self.height, self.width = self._table.upright_size
        self.timestamps: NDArray[np.float64] = self._table.seconds[span].copy()
        self.seconds = self._table.start_of(span.start + len(self)) - self._table.start_of(span.start)
        self.fps = len(self) / self.seconds if self.seconds else 0.0
        self.labels = {name: int(column[row[1]]) for name, column in row[0].labels.items()} if row else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._opened, (self._location, self._span, self._tone_map, self._row)

    @functools.cached_property
    def fields(self) -> dict[str, Any]:
        if self._row is None:
            return {}
        data, row = self._row
        return {name: values[0] for name, values in data.row_fields.read(np.array([row])).items()}

    def __len__(self) -> int:
        return len(self.timestamps)

    def __repr__(self) -> str:
        span = f" from frame {self.first_frame}" if len(self) < len(self._table) else ""
        return f"Video({self.path!r}, {len(self)} frames{span}, {self.height}x{self.width}, {self.fps:.4g} fps)"

    def _numbers(self, numbers: Any) -> NDArray[np.int64]:
        chosen = as_indices(numbers, len(self))
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise InputTypeError("read takes a list of whole frame numbers, a range or a slice.")
        if len(outside := chosen[(chosen < -len(self)) | (chosen >= len(self))]):
            raise InputIndexError(f"Frame {outside[0]} is out of range: {self!r} has those from 0 to {len(self) - 1}.")
        return chosen.astype(np.int64) % len(self) + self.first_frame

    def read(self, numbers: ArrayLike | slice = slice(None), *, size: Size | None = None) -> Tensor:
        """uint8 RGB frames (T, 3, H, W). Reads that move forward go on with one decode.

        Args:
            numbers: Which, in any order and with repeats. Negative ones count from the end. The default is all.
            size: What they are scaled to. None: as stored; an int: the short side; or (height, width).

        Raises:
            InputIndexError: A number is out of range.

        Example:
            >>> sv.Dataset("shards")[0].read(range(0, 6, 2)).shape
            torch.Size([3, 3, 48, 64])
        """
        table, size = self._table, None if size is None else checked_size(size)
        view = View.whole(table.upright_size, size, table.upright_aspect)
        take = Take(self._numbers(numbers), view, view)
        open_file, tone_map = functools.partial(self._file.opened_again, self._location), self._tone_map
        # It is taken away meanwhile, so that no two threads share it.
        cursor = vars(self).pop("_cursor", None) or Cursor(open_file, table, tone_map=tone_map)
        with naming(self._location):
            require_small_enough(take.nbytes)
            pixels = np.empty(take.shape, np.uint8)
            if len(pixels) and not cursor.draw(take.numbers.tolist(), view, pixels):
                Job(open_file(), table, {"": [take]}, tone_map=tone_map).prefetched().fill({"": pixels})
        self._cursor = cursor
        return torch.from_numpy(pixels)

    def __iter__(self) -> Iterator[Tensor]:
        """Each frame in turn, (3, H, W)."""
        for start in range(0, len(self), _FRAMES_AT_ONCE):
            yield from self.read(slice(start, start + _FRAMES_AT_ONCE))

    def __getitem__(self, numbers: Any) -> Tensor:
        """As `read`. One number gives one frame, (3, H, W)."""
        return self.read(numbers) if isinstance(numbers, slice) or np.ndim(numbers) else self.read([numbers])[0]
