"""Choosing frame numbers. Samplers never decode."""

import copy
import functools
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamvid.errors import InputError, require_above_zero, require_between, require_positive, require_whole

MAX_FRAMES = 1_000_000  # That a sampler may be asked for.
MAX_STEPS = 10_000_000  # Into which `fps` may divide a video.
MAX_STRIDE = 10**9
MAX_VIEWS = 10_000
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


class Choice(NamedTuple):
    """The frames that a sampler chose from one video, as steps of its timeline."""

    starts: NDArray[np.int64]  # Of each run.
    length: int
    stride: int
    timeline: NDArray[np.float64] | None  # When each step is, if steps are not frames.
    seconds: NDArray[np.float64]

    @property
    def total(self) -> int:
        """The steps that the video has."""
        return len(self.seconds if self.timeline is None else self.timeline)

    @property
    def steps(self) -> NDArray[np.int64]:
        """Of the sampled frames. They may lie past either end."""
        return np.add.outer(self.starts, np.arange(self.length) * self.stride).ravel()

    @property
    def mask(self) -> NDArray[np.bool_]:
        """For each sampled frame, whether it is more than a repeat of the end frame."""
        starts, count = self.starts.tolist(), self.total
        if min(starts) >= 0 and max(starts) + (self.length - 1) * self.stride < count:
            return np.ones(len(starts) * self.length, bool)
        return ((steps := self.steps) >= 0) & (steps < count)

    def covered(self, end: float, fps: float | None) -> tuple[float, float]:
        """The times from the first sampled frame to a stride after the last, in a video that lasts until `end`."""
        steps = self.steps
        first, last = int(steps.min()), int(steps.max())
        stop = last + (self.stride if self.length > 1 else max(round((last - first) / max(len(steps) - 1, 1)), 1))
        if len(self.starts) > 1:
            stop = max(min(stop, self.total), first + 1)
        if fps is not None:
            return float(self.seconds[0] + first / fps), float(self.seconds[0] + stop / fps)
        mean = (end - self.seconds[0]) / self.total
        a, b = (self.seconds[s] if 0 <= s < self.total else self.seconds[0] + s * mean for s in (first, stop))
        return float(a), float(b)

    def held(self, neighbours: tuple[int, ...] = (0,)) -> tuple[Layout, NDArray[np.int64]]:
        """The layout and the numbers of the frames to decode, given the neighbours that outputs read."""
        layout, timeline = Layout(len(self.starts), self.length, self.stride, neighbours), self.timeline
        steps = np.add.outer(self.starts, layout.steps).ravel()
        steps = np.minimum(np.maximum(steps, 0), self.total - 1)
        if timeline is None:
            return layout, steps
        return layout, self.seconds.searchsorted(timeline[steps] + _CLOCK_TOLERANCE_SECONDS, "right") - 1


class Sampler:
    """Chooses a sample's frames. To write one, subclass this and define `frames`.

    With `fps`, a video is seen as steps of 1 / fps seconds instead of frames, and each step takes the frame then on
    show. Numbers, strides and the neighbours that outputs read all count such steps. With `views`, `frames` is called
    that many times: each with its own `rng`, and with `self.at` spread evenly between 0 and 1.

    Raises:
        InputError: While loading, if `frames` returns anything but whole numbers.

    Example:
        >>> class Ends(sv.Sampler):
        ...     def frames(self, seconds, rng):
        ...         return [0, len(seconds) - 1]
        >>> loader = sv.Loader(sv.Dataset("shards"), Ends(), workers=0)
        >>> next(iter(loader)).frame_indices.tolist()
        [[0, 7]]
    """

    fps: float | None = None
    at: float = 0.5
    views: int | None = None

    @property
    def pads(self) -> bool:
        """Whether samples of different lengths are padded to share a batch."""
        return False

    def each_view(self) -> list["Sampler"]:
        """The sampler of each view."""
        if self.views is None:
            return [self]
        require_positive(views=self.views)
        require_between(1, MAX_VIEWS, views=self.views)
        samplers = [copy.copy(self) for _ in range(self.views)]
        if self.views > 1:
            for number, sampler in enumerate(samplers):
                object.__setattr__(sampler, "at", (number + 0.5) / self.views)
        return samplers

    def frames(self, seconds: NDArray[np.float64], rng: np.random.Generator | None) -> ArrayLike:
        """The numbers of the frames to take from a video whose frames are shown at `seconds`.

        Return (T,) numbers in any order, or (runs, length) for runs with one rising stride, whose neighbours are
        then decoded once. Past either end, the end frame repeats. `rng` is the sample's own generator, or None if
        the loader does not shuffle. In a span, `seconds` are those of its own frames, which count from 0.
        """
        raise InputError(f"{type(self).__name__} must define frames(self, seconds, rng).")

    def choose(self, seconds: NDArray[np.float64], rng: np.random.Generator | None) -> Choice:
        """Call `frames` and check what it returns."""
        timeline = None
        if self.fps is not None:
            count = max(round((seconds[-1] - seconds[0]) * len(seconds) / max(len(seconds) - 1, 1) * self.fps), 1)
            if count > max(MAX_STEPS, len(seconds)):
                raise InputError(f"at {self.fps} fps it gives {count:,} frames; the limit is {MAX_STEPS:,}")
            timeline = seconds[0] + np.arange(count) / self.fps
        numbers = np.asarray(self.frames(seconds if timeline is None else timeline, rng))
        if numbers.dtype.kind not in "iu" or numbers.ndim not in (1, 2) or not numbers.size:
            raise InputError(
                f"{type(self).__name__}.frames must return whole numbers of shape (T,) or (runs, length), "
                f"not {numbers.dtype} {numbers.shape}"
            )
        if numbers.size > max(MAX_FRAMES, len(seconds)):
            raise InputError(f"it gives {numbers.size:,} frames; the limit is {MAX_FRAMES:,}")
        runs = numbers.astype(np.int64, copy=False).reshape(len(numbers), -1)
        strides = runs[:, 1:] - runs[:, :-1]
        stride = int(strides[0, 0]) if strides.size else 1
        if stride < 1 or (strides != stride).any():
            raise InputError(f"the runs of {type(self).__name__}.frames need one rising stride. Return them flat")
        return Choice(runs[:, 0], runs.shape[1], stride, timeline, seconds)


@dataclass(frozen=True)
class _Runs(Sampler):
    """Takes one run of frames from each of several equal parts of a video.

    A run's place in its part is random when the loader shuffles. Otherwise it is `at`, from 0 (the start) to
    1 (the end). Runs overlap if the parts are too short for them. With `views`, a sample is that many such choices.
    """

    _: KW_ONLY
    fps: float | None = None
    at: float = 0.5
    views: int | None = None

    def __post_init__(self) -> None:
        self.each_view()
        runs, length, stride = self._shape(1)
        require_positive(count=runs, length=length, stride=stride)
        if (frames := int(runs) * int(length)) > MAX_FRAMES:
            raise InputError(f"A sample of {frames:,} frames is over the limit of {MAX_FRAMES:,}.")
        if stride > MAX_STRIDE:
            raise InputError(f"A stride of {stride:,} is over the limit of {MAX_STRIDE:,}.")
        require_between(0, 1, at=self.at)
        if self.fps is not None:
            require_above_zero(1000, fps=self.fps)

    def _shape(self, frames: int) -> tuple[int, int, int]:
        """(runs, length, stride) for a video of this many frames."""
        return 1, 1, 1

    def frames(self, seconds: NDArray[np.float64], rng: np.random.Generator | None) -> NDArray[np.int64]:
        count = len(seconds)
        runs, length, stride = self._shape(count)
        span = (length - 1) * stride + 1
        if count < runs * span:
            starts = np.linspace(0, max(count - span, 0), runs).round().astype(np.int64)
        else:
            edges = np.arange(runs + 1) * count // runs
            room = edges[1:] - edges[:-1] - span
            shifts = room * self.at if rng is None else (room + 1) * rng.random(runs)
            starts = edges[:-1] + shifts.astype(np.int64)
        return starts[:, None] + np.arange(0, span, stride)


@dataclass(frozen=True)
class Clip(_Runs):
    """`length` frames, `stride` apart.

    Args:
        length: The frames in a sample. A shorter video repeats its last, where `batch.mask` is false.
        stride: From one frame to the next.
        fps: Count steps of 1 / fps seconds instead of frames.
        at: Without shuffling, the place in time: from 0 (the start) to 1 (the end).
        views: How many such choices a sample has. Outputs become (B, V, T, C, H, W).

    Raises:
        InputError: A count is not a positive whole number, or `at` is not from 0 to 1.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(3, stride=2, at=0), workers=0)
        >>> next(iter(loader)).frame_indices.tolist()
        [[0, 2, 4]]
    """

    length: int
    stride: int = 1

    def _shape(self, frames: int) -> tuple[int, int, int]:
        return 1, self.length, self.stride


@dataclass(frozen=True)
class Segments(_Runs):
    """One frame from each of `count` equal parts of the video.

    Args:
        count: The frames in a sample.
        fps: Count steps of 1 / fps seconds instead of frames.
        at: Without shuffling, the place in time: from 0 (the start) to 1 (the end).
        views: How many such choices a sample has. Outputs become (B, V, T, C, H, W).

    Raises:
        InputError: A count is not a positive whole number, or `at` is not from 0 to 1.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Segments(4, at=0), workers=0)
        >>> next(iter(loader)).frame_indices.tolist()
        [[0, 2, 4, 6]]
    """

    count: int

    def _shape(self, frames: int) -> tuple[int, int, int]:
        return self.count, 1, 1


@dataclass(frozen=True)
class Bursts(_Runs):
    """`length` consecutive frames from each of `count` equal parts of the video.

    Args:
        count: The parts.
        length: The frames from each, so that a sample has `count * length`.
        fps: Count steps of 1 / fps seconds instead of frames.
        at: Without shuffling, the place in time: from 0 (the start) to 1 (the end).
        views: How many such choices a sample has. Outputs become (B, V, T, C, H, W).

    Raises:
        InputError: A count is not a positive whole number, or `at` is not from 0 to 1.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Bursts(2, 3, at=0), workers=0)
        >>> next(iter(loader)).frame_indices.tolist()
        [[0, 1, 2, 4, 5, 6]]
    """

    count: int
    length: int

    def _shape(self, frames: int) -> tuple[int, int, int]:
        return self.count, self.length, 1


@dataclass(frozen=True)
class EveryFrame(_Runs):
    """The whole video, with its last frame repeated up to `at_least` frames.

    With `at_most`, a longer video is thinned evenly to that many frames, and a batch's shorter videos are padded with
    zeros, as `batch.mask` shows. Without it, videos of different lengths share a batch only if every output has a
    fixed length, as EgoChunks has.

    Args:
        at_least: The fewest frames in a sample.
        at_most: The most.
        fps: Count steps of 1 / fps seconds instead of frames.
        at: Without shuffling, the place in time: from 0 (the start) to 1 (the end).
        views: How many such choices a sample has. Outputs become (B, V, T, C, H, W).

    Raises:
        InputError: `at_most` is below `at_least` or, while loading, a sample would take over 8 GiB.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.EveryFrame(at_most=64), workers=0)
        >>> next(iter(loader)).frame_indices.tolist()
        [[0, 1, 2, 3, 4, 5, 6, 7]]
    """

    at_least: int = 1
    at_most: int | None = None

    def __post_init__(self) -> None:
        require_positive(at_least=self.at_least)
        if self.at_most is not None:
            require_whole(self.at_least, at_most=self.at_most)
        super().__post_init__()

    @property
    def pads(self) -> bool:
        return self.at_most is not None

    def _shape(self, frames: int) -> tuple[int, int, int]:
        if self.at_most is not None and frames > self.at_most:
            return self.at_most, 1, 1
        return 1, max(frames, self.at_least), 1
