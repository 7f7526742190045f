"""Choosing frame numbers. Samplers never decode."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import InputError, require_positive

MAX_FRAMES = 1_000_000  # That a sampler may be asked for.
MAX_STRIDE = 10**9
_CLOCK_TOLERANCE_SECONDS = 1e-3  # Matroska rounds timestamps to milliseconds.


class Layout(NamedTuple):
    """The frames decoded for a sample: `runs` runs of `length` sampled frames, each frame with its neighbours.

    A run's frames are held once each, in order, so neighbours that sampled frames share cost nothing extra.
    """

    runs: int
    length: int
    stride: int
    neighbours: tuple[int, ...]  # Distances from a sampled frame, 0 included.

    @property
    def steps(self) -> tuple[int, ...]:
        """The distance of each held frame from the first sampled frame of its run."""
        return _steps(self)

    @property
    def sampled(self) -> NDArray[np.int64]:
        """Where the sampled frames are held."""
        return _sampled(self)

    def slots(self, neighbours: tuple[int, ...] = (0,)) -> NDArray[np.int64]:
        """Where these neighbours of each sampled frame are held: (runs * length, len(neighbours))."""
        in_run = np.searchsorted(self.steps, np.add.outer(np.arange(self.length) * self.stride, neighbours))
        return np.add.outer(np.arange(self.runs) * len(self.steps), in_run).reshape(-1, len(neighbours))


@functools.lru_cache(maxsize=64)
def _steps(layout: Layout) -> tuple[int, ...]:
    return tuple(sorted({i * layout.stride + step for i in range(layout.length) for step in layout.neighbours}))


@functools.lru_cache(maxsize=64)
def _sampled(layout: Layout) -> NDArray[np.int64]:
    return layout.slots()[:, 0]


@dataclass(frozen=True)
class Sampler:
    """Takes one run of frames from each of several equal parts of a video.

    A run's place in its part is random when the loader shuffles. Otherwise it is `at`, from 0 (the start) to
    1 (the end). Runs overlap if the parts are too short for them, and past the end the last frame repeats.

    With `fps`, strides and neighbours count steps of 1 / fps seconds instead of frames, and each step takes
    the frame then on show.
    """

    _: KW_ONLY
    fps: float | None = None
    at: float = 0.5

    def __post_init__(self) -> None:
        runs, length, stride = self.shape(1)
        require_positive(count=runs, length=length, stride=stride)
        if (frames := int(runs) * int(length)) > MAX_FRAMES:
            raise InputError(f"A sample of {frames:,} frames is over the limit of {MAX_FRAMES:,}.")
        if stride > MAX_STRIDE:
            raise InputError(f"A stride of {stride:,} is over the limit of {MAX_STRIDE:,}.")
        if not 0 <= self.at <= 1:
            raise ValueError(f"at must be from 0 to 1, not {self.at}.")
        if self.fps is not None and not 0 < self.fps <= 1000:
            raise ValueError(f"fps must be above 0 and at most 1000, not {self.fps}.")

    def shape(self, frames: int) -> tuple[int, int, int]:
        """(runs, length, stride) for a video of this many frames."""
        return 1, 1, 1

    def choose(
        self, seconds: NDArray[np.float64], rng: np.random.Generator | None, neighbours: tuple[int, ...] = (0,)
    ) -> tuple[Layout, NDArray[np.int64]]:
        """The layout and the numbers of the frames to hold, for a video whose frames are shown at `seconds`."""
        count = len(seconds)
        if self.fps is not None:
            count = max(round((seconds[-1] - seconds[0]) * count / max(count - 1, 1) * self.fps), 1)
        layout = Layout(*self.shape(count), neighbours)
        if layout.length > max(MAX_FRAMES, len(seconds)):
            raise InputError(f"at {self.fps} fps it gives {layout.length:,} frames; the limit is {MAX_FRAMES:,}")
        span = (layout.length - 1) * layout.stride + 1
        if count < layout.runs * span:
            starts = np.linspace(0, max(count - span, 0), layout.runs).round().astype(np.int64)
        else:
            edges = np.arange(layout.runs + 1) * count // layout.runs
            room = edges[1:] - edges[:-1] - span
            shifts = room * self.at if rng is None else (room + 1) * rng.random(layout.runs)
            starts = edges[:-1] + shifts.astype(np.int64)
        numbers = np.minimum(np.maximum(np.add.outer(starts, layout.steps).ravel(), 0), count - 1)
        if self.fps is not None:
            numbers = seconds.searchsorted(seconds[0] + numbers / self.fps + _CLOCK_TOLERANCE_SECONDS, "right") - 1
        return layout, numbers


@dataclass(frozen=True)
class Clip(Sampler):
    """`length` frames, `stride` apart."""

    length: int
    stride: int = 1

    def shape(self, frames: int) -> tuple[int, int, int]:
        return 1, self.length, self.stride


@dataclass(frozen=True)
class Segments(Sampler):
    """One frame from each of `count` equal parts of the video."""

    count: int

    def shape(self, frames: int) -> tuple[int, int, int]:
        return self.count, 1, 1


@dataclass(frozen=True)
class Bursts(Sampler):
    """`length` consecutive frames from each of `count` equal parts of the video."""

    count: int
    length: int

    def shape(self, frames: int) -> tuple[int, int, int]:
        return self.count, self.length, 1


@dataclass(frozen=True)
class EveryFrame(Sampler):
    """The whole video, with its last frame repeated up to `at_least` frames.

    Videos of different lengths share a batch only if every output has a fixed length, as EgoChunks has.
    """

    at_least: int = 1

    def shape(self, frames: int) -> tuple[int, int, int]:
        return 1, max(frames, self.at_least), 1
