"""What outputs are computed from: a batch's augmented frames, and the results that outputs share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid.ops.backend import take, upload
from streamvid.sampling import Layout, View
from streamvid.transforms.context import Context, Transform
from streamvid.transforms.geometry import cut

Result = TypeVar("Result")


@dataclass(frozen=True)
class Frames:
    """Sampled frames with their neighbours: `pixels` is (B, held, 3, H, W), arranged as `layout` says."""

    pixels: Tensor
    layout: Layout
    shape: tuple[int, ...]  # How outputs arrange a sample's frames: (T,), or (chunks, length).

    @property
    def pool(self) -> Tensor:
        """All frames of the batch, (B * held, 3, H, W)."""
        return self.pixels.flatten(0, 1)

    def _places(self, slots: Tensor) -> Tensor:
        """From each sample's slots (B, ...), or the same slots (1, ...) of all, to places in `pool`, (B, n)."""
        batch, held = self.pixels.shape[:2]
        return slots.flatten(1) + torch.arange(batch, device=slots.device)[:, None] * held

    def in_pool(self, slots: NDArray[np.int64]) -> Tensor:
        """From one sample's slots (n, k) to every sample's places in `pool`, (B * n, k)."""
        return self._places(upload(slots[None], self.pixels.device)).reshape(-1, slots.shape[1])

    def arrange(self, images: Tensor) -> Tensor:
        """From one image for each sampled frame of the batch to (B, *shape, C, H, W)."""
        return images.unflatten(0, (len(self.pixels), *self.shape))

    def at(self, slots: Tensor) -> Tensor:
        """The frames in each sample's slots (B, ...), or in the same slots (1, ...) of all: (B, ..., 3, H, W)."""
        return take(self.pool, self._places(slots).flatten()).unflatten(0, (len(self.pixels), *slots.shape[1:]))

    def sampled(self) -> Tensor:
        """The sampled frames alone, (B, *shape, 3, H, W)."""
        slots = self.layout.sampled
        if len(slots) == self.layout.runs * len(self.layout.steps):  # No neighbours are held.
            return self.pixels if len(self.shape) == 1 else self.pixels.unflatten(1, self.shape)
        return self.at(upload(slots.reshape(1, *self.shape), self.pixels.device))

    def require_bytes(self, output: object) -> None:
        if self.pixels.dtype != torch.uint8:
            raise ValueError(
                f"{type(output).__name__} needs uint8 frames, but the transforms made {self.pixels.dtype}. "
                "Have custom transforms return uint8, and put Normalize last."
            )


class Scene:
    """Clips of one shape. If `views` is given, the frames are whole and those views have yet to be applied."""

    def __init__(
        self,
        whole: Frames,
        views: Sequence[View] | None,
        frame_numbers: NDArray[np.int64],
        finish: Sequence[Transform],
        ctx: Context,
    ) -> None:
        self.whole, self.views, self.finish, self.ctx = whole, views, finish, ctx
        self.frame_numbers = frame_numbers  # (B, sampled frames)
        self._results: dict[Hashable, Any] = {}

    def part(self, rows: slice) -> "Scene":
        """Some of the clips."""
        whole, ctx = (
            replace(self.whole, pixels=self.whole.pixels[rows]),
            replace(self.ctx, samples=self.ctx.samples[rows]),
        )
        return Scene(whole, self.views and self.views[rows], self.frame_numbers[rows], self.finish, ctx)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def get(self, output: "Output") -> Tensor:
        """An output's tensor. Equal outputs are computed once."""
        return self.once(output, lambda: output.compute(self))

    def stabilised(self, by: "Stabiliser") -> tuple[Frames, dict[str, Tensor]]:
        return self.once(("stabilised", by), lambda: by.stabilise(self))

    def frames(self, on: "Stabiliser | None" = None) -> Frames:
        """The augmented frames, or those that `on` makes."""
        if on is not None:
            return self.stabilised(on)[0]
        whole, views = self.whole, self.views
        if views is None:
            return whole
        return self.once("cut", lambda: Frames(cut(whole.pixels, views), whole.layout, whole.shape))


class Output(ABC):
    """A tensor derived from a batch's frames."""

    @property
    def neighbours(self) -> tuple[int, ...]:
        """The distances from each sampled frame of the frames that it reads."""
        return (0,)

    @property
    def stabiliser(self) -> "Stabiliser | None":
        return None

    @abstractmethod
    def compute(self, scene: Scene) -> Tensor: ...


class Stabiliser(Output):
    """An output that makes frames of its own from whole frames, and on which other outputs can be computed."""

    @property
    def stabiliser(self) -> "Stabiliser":
        return self

    @abstractmethod
    def stabilise(self, scene: Scene) -> tuple[Frames, dict[str, Tensor]]:
        """The new frames, and tensors that a batch carries beside an output, as `<output's name>.<key>`."""
