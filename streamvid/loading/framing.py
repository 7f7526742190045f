"""What decoding must know of a loader's sampler, transforms and outputs: from a sample to its clips."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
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
        whole, clips = View.whole(stored, self.size, aspect), list[Clip]()
        placed = defaultdict[int, dict[int, View]](dict)  # By step, and view so far.
        for time, sampler in enumerate(self.samplers):
            choice = sampler.choose(seconds, generator(*key, "frames", time) if shuffle else None)
            held = {kind: choice.held(near) for kind, near in self.neighbours.items()}
            layouts, alike = {kind: layout for kind, (layout, _) in held.items()}, []
            for number in range(time * self.copies, (time + 1) * self.copies):
                view = whole
                for place, (purpose, step, later) in enumerate(self.steps):
                    if (own := number // later) not in placed[place]:
                        placed[place][own] = step.placed(view, generator(*key, purpose, own), own)
                    view = placed[place][own]
                views = {CROPPED: view, UNCROPPED: whole}
                takes = {
                    kind: Take(own + first_frame if first_frame else own, views[kind], views[kind])
                    for kind, (_, own) in held.items()
                }
                alike.append(Clip(choice, views, layouts, takes))
            clips += _with_canvases(alike) if len(alike) > 1 else alike
            require_small_enough([take for clip in clips for take in clip.takes.values()])
        if len(clips) > 1 and len({clip.form for clip in clips}) > 1:
            raise InputError("its views differ in size or length")
        return clips


def bytes_of(clips: list[Clip]) -> int:
    return sum(math.prod(take.shape) for clip in clips for take in clip.takes.values())
