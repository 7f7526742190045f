"""What decoding must know of a loader's sampler, transforms and outputs: from a sample to its clips."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.data.job import Take, require_small_enough
from streamvid.errors import InputError
from streamvid.loading.items import CROPPED, UNCROPPED
from streamvid.sampling import Choice, Layout, Sampler, Size, View, canvas_of, generator
from streamvid.transforms import Geometric


class Clip(NamedTuple):
    """One view of a sample. The dicts go by the kind of frames."""

    choice: Choice
    views: dict[str, View]
    layouts: dict[str, Layout]
    takes: dict[str, Take]

    @property
    def sampled(self) -> NDArray[np.int64]:
        """The numbers of the sampled frames, without their neighbours."""
        kind, layout = next(iter(self.layouts.items()))
        return self.takes[kind].numbers[layout.sampled]

    @property
    def form(self) -> object:
        """Equal for clips that can be stacked."""
        return (*self.layouts.values(), *(take.view.size for take in self.takes.values()), self.views[CROPPED].size)


def _with_canvases(clips: list[Clip]) -> list[Clip]:
    """Where crops of the same frames share a scale, they are cut from one picture."""
    canvas = canvas_of([clip.views[CROPPED] for clip in clips]) if CROPPED in clips[0].takes else None
    if canvas is None:
        return clips
    return [clip._replace(takes=clip.takes | {CROPPED: clip.takes[CROPPED]._replace(canvas=canvas)}) for clip in clips]


@dataclass(frozen=True)
class Framing:
    """It holds no function, so any start method can send it."""

    samplers: tuple[Sampler, ...]  # One for each place in time.
    size: Size | None
    # Each with the purpose that seeds its draws, and the number of views that later steps make of each of its own.
    steps: tuple[tuple[str, Geometric, int], ...]
    copies: int  # The views at each place in time.
    neighbours: Mapping[str, tuple[int, ...]]  # For CROPPED and UNCROPPED frames, where an output reads them.
    sample_rates: tuple[int, ...]

    @property
    def views(self) -> int:
        return len(self.samplers) * self.copies

    def _crops(self, whole: View, key: tuple[int, int, int]) -> Iterator[View]:
        """What the steps leave of the whole frame, for each view in turn."""
        placed: dict[tuple[int, int], View] = {}  # By step, and view so far.
        for number in range(self.views):
            view = whole
            for place, (purpose, step, later) in enumerate(self.steps):
                own = number // later
                if (place, own) not in placed:
                    placed[place, own] = step.placed(view, generator(*key, purpose, own), own)
                view = placed[place, own]
            yield view

    def clips(
        self,
        seconds: NDArray[np.float64],
        stored: tuple[int, int],
        aspect: float,
        key: tuple[int, int, int],
        *,
        shuffle: bool,
        first_frame: int = 0,
    ) -> list[Clip]:
        """The views of a span whose frames are shown at `seconds`. `key` is (seed, epoch, sample)."""
        whole = View.whole(stored, self.size, aspect)
        crops, clips, size = self._crops(whole, key), [], 0
        for time, sampler in enumerate(self.samplers):
            choice = sampler.choose(seconds, generator(*key, "frames", time) if shuffle else None)
            layouts, numbers, alike = {}, {}, []
            for kind, near in self.neighbours.items():
                layouts[kind], own = choice.held(near)
                numbers[kind] = own + first_frame if first_frame else own
            for crop in islice(crops, self.copies):
                views = {CROPPED: crop, UNCROPPED: whole}
                takes = {kind: Take(own, views[kind], views[kind]) for kind, own in numbers.items()}
                alike.append(Clip(choice, views, layouts, takes))
            clips += _with_canvases(alike) if len(alike) > 1 else alike
            require_small_enough(size := size + bytes_of(alike))
        if len(clips) > 1 and len({clip.form for clip in clips}) > 1:
            raise InputError("its views differ in size or length")
        return clips


def bytes_of(clips: list[Clip]) -> int:
    return sum(take.nbytes for clip in clips for take in clip.takes.values())
