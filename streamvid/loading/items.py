"""The two things that travel from the plan to a batch: an Item for each clip, and a Group for their pixels."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.threads import take
from streamvid._kernels.transfer import upload
from streamvid.data.dataset import Dataset
from streamvid.ops.yuv import Planes
from streamvid.sampling import Layout, View
from streamvid.shards import Location
from streamvid.video.sound import Sound

CROPPED, UNCROPPED = "cropped", "uncropped"  # The kinds of frames that outputs read.
_NONE: Any = np.zeros(0, np.int64)


@dataclass(eq=False, slots=True)
class Item:
    """The plan says what a sample is. The decoder makes a copy for each of its views, with what it found."""

    row: int  # In the batch.
    epoch: int
    sample: int  # The row in the dataset.
    key: int  # It seeds the draws.
    location: Location
    span: slice = field(default_factory=lambda: slice(0, None))
    valid: bool = True
    step: int = 0  # Tells an epoch's batches apart.
    joins: bool = False  # Whether it is decoded with the item before it, which has the same video.
    view: int = 0
    numbers: NDArray[np.int64] = field(default_factory=lambda: _NONE)  # Of the sampled frames.
    seconds: NDArray[np.float64] = field(default_factory=lambda: _NONE)
    mask: NDArray[np.bool_] = field(default_factory=lambda: _NONE)
    views: dict[str, View] = field(default_factory=dict)  # By kind.
    sounds: dict[int, Sound] = field(default_factory=dict)  # By sample rate.
    error: Exception | None = None  # A value, since a DataLoader would bury its message in a traceback.

    @classmethod
    def of(
        cls, data: Dataset, row: int, epoch: int, sample: int, key: int, valid: bool = True, step: int = 0
    ) -> "Item":
        return cls(row, epoch, sample, key, data.location(sample), data.span(sample), valid, step)


@dataclass(frozen=True)
class Pooled:
    """Clips that share frames. Stands for a uint8 tensor of `shape`."""

    frames: Tensor  # (N, 3, H, W)
    slots: NDArray[np.int64]  # (clips, held)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.slots.shape, *self.frames.shape[1:])

    def part(self, clips: list[int]) -> "Pooled":
        slots = self.slots[clips]
        return Pooled(self.frames[slots.min() : slots.max() + 1], slots - slots.min())

    def pin_memory(self) -> "Pooled":
        return replace(self, frames=self.frames.pin_memory())

    def to(self, device: torch.device, *, non_blocking: bool) -> "Pooled":
        return replace(self, frames=self.frames.to(device, non_blocking=non_blocking))

    def convert_into(self, out: Tensor) -> None:
        frames = self.frames.to(out.device, non_blocking=out.is_cuda)
        take(frames, upload(self.slots.ravel(), out.device, torch.int64), out.flatten(0, 1))


@dataclass(eq=False)
class Group:
    """Decoded clips of one shape or, with no pixels, samples that failed. The dicts go by the kind of frames."""

    items: list[Item]
    layouts: dict[str, Layout] = field(default_factory=dict)
    pixels: dict[str, Tensor | Planes | Pooled] = field(default_factory=dict)  # uint8 (len(items), held, 3, H, W)
    ids: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # As in `Frames`, once pooled clips are uploaded.

    def pin_memory(self) -> "Group":
        return replace(self, pixels={kind: pixels.pin_memory() for kind, pixels in self.pixels.items()})

    def to(self, device: torch.device, *, non_blocking: bool) -> "Group":
        moved = {kind: pixels.to(device, non_blocking=non_blocking) for kind, pixels in self.pixels.items()}
        return replace(self, pixels=moved)

    def by_step(self) -> dict[int, "Group"]:
        """Only pooled clips and failures are ever of several steps."""
        places: dict[int, list[int]] = {}
        for place, item in enumerate(self.items):
            places.setdefault(item.step, []).append(place)
        if len(places) == 1:
            return dict.fromkeys(places, self)
        pools: dict[str, Any] = self.pixels
        return {
            step: Group(
                [self.items[n] for n in own], self.layouts, {kind: pool.part(own) for kind, pool in pools.items()}
            )
            for step, own in places.items()
        }


def failures(groups: list[Group]) -> list[Item]:
    return [item for group in groups if not group.pixels for item in group.items]
