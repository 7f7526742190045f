"""What outputs are computed from: a batch's augmented frames, and the results that outputs share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.threads import take
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError
from streamvid.outputs.context import Context
from streamvid.sampling import Layout
from streamvid.video.sound import Sound

Result = TypeVar("Result")


@dataclass(frozen=True)
class Frames:
    """Sampled frames with their neighbours. Most outputs need only `sampled` or `around`.

    `pixels` is (B, held, 3, H, W), arranged as `layout` says.

    Raises:
        InputError: `around` is asked for a frame that is not among the output's `neighbours`.

    Example:
        >>> class Pairs(T.Output):
        ...     neighbours = (0, 1)
        ...     def compute(self, scene):
        ...         return scene.frames().around(0, 1)
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), outputs={"pairs": Pairs()}, workers=0)
        >>> next(iter(loader))["pairs"].shape
        torch.Size([1, 4, 2, 3, 48, 64])
    """

    pixels: Tensor
    layout: Layout
    shape: tuple[int, ...]  # How outputs arrange a sample's frames: (T,), or (chunks, length).
    mask: Tensor | None = None  # bool (B, held, 1, H, W), where some pixels show nothing. It follows crops and flips.
    ids: NDArray[np.int64] | None = None  # (B, held), where clips share frames: equal ids have equal pixels.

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

    def around(self, *neighbours: int) -> Tensor:
        """The frames at these distances from each sampled one: (B, *shape, len(neighbours), 3, H, W)."""
        if unasked := set(neighbours) - set(self.layout.neighbours):
            raise InputError(
                f"The frame at distance {min(unasked)} was not decoded. Add it to the output's neighbours."
            )
        return self.at(upload(self.layout.slots(neighbours).reshape(1, *self.shape, -1), self.pixels.device))

    def require_bytes(self, output: object) -> None:
        if self.pixels.dtype != torch.uint8:
            raise InputError(
                f"{type(output).__name__} needs uint8 frames, but the transforms made {self.pixels.dtype}. "
                "Have custom transforms return uint8, and put Normalize last."
            )


@dataclass(eq=False)
class Scene:
    """What `Output.compute` is given: the clips of a batch that have one shape.

    `frames()` gives them augmented. For an output that sets `uncropped`, the attribute of that name has them scaled to
    the loader's `size` and otherwise untouched.

    Example:
        >>> class Speed(T.Output):
        ...     neighbours = T.Flow().neighbours
        ...     def compute(self, scene):
        ...         return scene.get(T.Flow()).norm(dim=2).mean((2, 3))
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), outputs={"speed": Speed()}, workers=0)
        >>> next(iter(loader))["speed"].shape
        torch.Size([1, 4])
    """

    ctx: Context
    frame_numbers: NDArray[np.int64]  # (B, T): the sampled frames.
    cropped: Frames | None  # After the crops and flips that steered decoding.
    uncropped: Frames | None
    crops: NDArray[np.float64] | None  # (B, 3, 3): from uncropped to cropped pixels, whose centres are integers.
    crop_size: tuple[int, int]
    augment: Callable[[Frames], Frames]  # Applies the other transforms, with the same draws at every call.
    finish: Callable[[Tensor], Tensor]  # Applies those that are for RGB outputs alone.
    at: NDArray[np.float64] | None = None  # (B,): each clip's place in time, if the sampler has views.
    sounds: Sequence[Mapping[int, Sound]] = ()  # Each clip's, by sample rate.
    copies: int = 1  # How many clips in a row are views of the same frames.
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """What `compute` returns. It is called once for each key, so outputs can share work."""
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def get(self, output: "Output") -> Tensor:
        """An output's tensor. Equal outputs are computed once."""
        try:
            key: Hashable = (output, hash(output))
        except TypeError:
            key = id(output)
        return self.once(key, lambda: output.compute(self))

    def frames(self) -> Frames:
        """The augmented frames. Other outputs read them too, so do not change them in place."""
        if (cropped := self.cropped) is None:
            raise InputError("An output that sets uncropped must read scene.uncropped, not scene.frames().")
        return self.once("frames", lambda: self.augment(cropped))


class Output(ABC):
    """A tensor derived from a batch's frames. To write one, subclass this and define `compute`.

    Raises:
        InputError: While loading, if `compute` returns anything but a tensor with one row for each clip.

    Example:
        >>> class Still(T.Output):
        ...     def compute(self, scene):
        ...         return scene.frames().sampled().float().mean(1)
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), outputs={"still": Still()}, workers=0)
        >>> next(iter(loader))["still"].shape
        torch.Size([1, 3, 48, 64])
    """

    @property
    def neighbours(self) -> tuple[int, ...]:
        """The distances from each sampled frame of the frames that it reads."""
        return (0,)

    @property
    def uncropped(self) -> bool:
        """Whether it reads `scene.uncropped` instead of `scene.frames()`."""
        return False

    @abstractmethod
    def compute(self, scene: Scene) -> Tensor:
        """A tensor with one row for each of the scene's clips."""

    def extras(self, scene: Scene) -> dict[str, Tensor]:
        """More such tensors, which the batch carries as `<output's name>.<key>`."""
        return {}
