"""Crops and flips. Each draws once per sample, and treats all of that sample's frames alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from streamvid.errors import InputError, InputTypeError, require_above_zero, require_between, require_type
from streamvid.ops import dispatch
from streamvid.ops.cropping import resized_crops
from streamvid.outputs.context import Context
from streamvid.sampling import Size, View, checked_size, sides_of
from streamvid.transforms.arguments import check_clips
from streamvid.transforms.stacking import stacked

# (x, y), each from 0 to 1: the centre, then the corners.
FIVE_PLACES = ((0.5, 0.5), (0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0))


def _cut(clip: Tensor, view: View) -> Tensor:
    left, top = round(min(view.left, view.left + view.across)), round(min(view.top, view.top + view.down))
    part = clip[..., top : top + round(abs(view.down)), left : left + round(abs(view.across))]
    if part.shape[-2:] != view.size:
        scaled = F.interpolate(part.flatten(0, -4).float(), view.size, mode="bilinear", antialias=True)
        part = (scaled if clip.is_floating_point() else scaled.round()).to(clip.dtype).unflatten(0, clip.shape[:-3])
    flips = [axis for axis, extent in ((-1, view.across), (-2, view.down)) if extent < 0]
    return part.flip(flips) if flips else part


def cut(clips: Tensor, views: Sequence[View], maker: object = None) -> Tensor:
    """Each clip of (B, ..., C, H, W) through its own view."""
    if clips.dtype == torch.uint8 and dispatch.uses_cuda(clips) and len({view.size for view in views}) == 1:
        return resized_crops(clips, [view.box for view in views], views[0].size)
    return stacked(maker, [_cut(clip, view) for clip, view in zip(clips, views, strict=True)])


class Geometric(ABC):
    """A transform that only changes the view. Those that open `transforms` cost nothing: they steer decoding.

    To write one, subclass this and define `place`.

    Raises:
        InputError: While loading, if `place` returns no View, or one that leaves the frame.

    Example:
        >>> class LeftHalf(T.Geometric):
        ...     def place(self, view, rng):
        ...         return view.crop(0, 0, view.height, view.width // 2)
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[LeftHalf()], workers=0)
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 4, 3, 48, 32])
    """

    @abstractmethod
    def place(self, view: View, rng: np.random.Generator) -> View:
        """The new view, made with `view.crop` or `view.mirrored`. `rng` is the sample's own generator."""

    def placed(self, view: View, rng: np.random.Generator, number: int = 0) -> View:
        """Call `place` and check what it returns. `number` is the clip's among its sample's views so far."""
        if not isinstance(result := self.place(view, rng), View):
            raise InputTypeError(f"{type(self).__name__}.place must return a View, not {type(result).__name__}")
        return result

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        ctx = check_clips(self, clips, ctx)
        whole = View.whole((clips.shape[-2], clips.shape[-1]))
        views = [self.placed(whole, rng, number) for rng, number in zip(ctx.generators, ctx.views, strict=True)]
        if all(view == whole for view in views):
            return clips
        ctx.moved(np.stack([view.matrix() for view in views]))
        return cut(clips, views, self)


def crop_at(view: View, x: float, y: float, box: tuple[int, int], size: tuple[int, int] | None = None) -> View:
    return view.crop(int((view.height - box[0]) * y), int((view.width - box[1]) * x), *box, size)


@dataclass(frozen=True)
class Crop(Geometric):
    size: Size

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checked_size(self.size))

    @property
    def shape(self) -> tuple[int, int]:
        return sides_of(self.size)


@dataclass(frozen=True)
class FixedCrop(Crop):
    """A box of `size`, an int or (h, w). `x` and `y` run from 0 (left, top) to 1 (right, bottom).

    Args:
        size: The box's side in pixels, or (height, width).
        x, y: Its place.

    Raises:
        InputError: While loading, if the box does not fit a video's frames.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[T.FixedCrop(32, x=0)], workers=0)
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 4, 3, 32, 32])
    """

    x: float = 0.5
    y: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(0, 1, x=self.x, y=self.y)

    def place(self, view: View, rng: np.random.Generator) -> View:
        return crop_at(view, self.x, self.y, self.shape)


@dataclass(frozen=True)
class CenterCrop(Crop):
    """The middle box of `size`, an int or (h, w).

    Args:
        size: The box's side in pixels, or (height, width).

    Raises:
        InputError: While loading, if the box does not fit a video's frames.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[T.CenterCrop(32)], workers=0)
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 4, 3, 32, 32])
    """

    def place(self, view: View, rng: np.random.Generator) -> View:
        return crop_at(view, 0.5, 0.5, self.shape)


@dataclass(frozen=True)
class RandomCrop(Crop):
    """A box of `size`, an int or (h, w), anywhere in the frame.

    Args:
        size: The box's side in pixels, or (height, width).

    Raises:
        InputError: While loading, if the box does not fit a video's frames.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[T.RandomCrop((24, 32))], workers=0)
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 4, 3, 24, 32])
    """

    def place(self, view: View, rng: np.random.Generator) -> View:
        top, left = (int(rng.random() * (side - part + 1)) for side, part in zip(view.size, self.shape, strict=True))
        return view.crop(top, left, *self.shape)


@dataclass(frozen=True)
class CornerCrop(Crop):
    """A box at a corner or the centre, scaled to `size`. Its side is one of `scales` times the largest that fits.

    Args:
        size: The result's side in pixels, or (height, width).
        scales: Each is as likely as any other.

    Raises:
        InputError: A scale is not above 0 and at most 1.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[T.CornerCrop(32)], workers=0)
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 4, 3, 32, 32])
    """

    scales: tuple[float, ...] = (1.0, 0.84, 0.71, 0.59, 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_type(Sequence, "a sequence of numbers", scales=self.scales)
        if not self.scales:
            raise InputError("scales must hold at least one number.")
        for scale in self.scales:
            require_above_zero(1, scales=scale)

    def place(self, view: View, rng: np.random.Generator) -> View:
        height, width = self.shape
        zoom = self.scales[int(rng.random() * len(self.scales))] * min(view.height / height, view.width / width)
        box = max(round(height * zoom), 1), max(round(width * zoom), 1)
        return crop_at(view, *FIVE_PLACES[int(rng.random() * len(FIVE_PLACES))], box, self.shape)


@dataclass(frozen=True)
class RandomFlip(Geometric):
    """Mirrors left and right with probability `p`.

    Args:
        p: From 0 to 1. Flow is found afterwards, so its sign is right.

    Raises:
        InputError: `p` is outside that range.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[T.RandomFlip(1)], workers=0)
        >>> next(iter(loader)).matrices[0, 0].tolist()
        [-1.0, 0.0, 63.0]
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        require_between(0, 1, p=self.p)

    def place(self, view: View, rng: np.random.Generator) -> View:
        return view.mirrored() if rng.random() < self.p else view
