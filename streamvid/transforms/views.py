"""Transforms that make several views of a sample from one decode. Outputs become (B, V, T, C, H, W)."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from streamvid.errors import require_positive
from streamvid.sampling import View
from streamvid.transforms.geometry import FIVE_PLACES, Crop, Geometric, crop_at


class Views(Geometric):
    """Multiplies a sample's views by `count`. The views of later steps vary fastest."""

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def nth(self, view: View, number: int) -> View: ...

    def place(self, view: View, rng: np.random.Generator) -> View:
        return self.nth(view, 0)

    def placed(self, view: View, rng: np.random.Generator, number: int = 0) -> View:
        return self.nth(view, number % self.count)


@dataclass(frozen=True)
class Repeat(Views):
    """`n` copies of each sample's frames, for which the later transforms draw apart.

    Args:
        n: How many.

    Raises:
        InputError: `n` is not a positive whole number.

    Example:
        >>> steps = [T.Repeat(2), T.RandomCrop(32)]
        >>> next(iter(sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=steps, workers=0)))["rgb"].shape
        torch.Size([1, 2, 4, 3, 32, 32])
    """

    n: int

    def __post_init__(self) -> None:
        require_positive(n=self.n)

    @property
    def count(self) -> int:
        return int(self.n)

    def nth(self, view: View, number: int) -> View:
        return view


@dataclass(frozen=True)
class ThreeCrop(Crop, Views):
    """Boxes of `size`, an int or (h, w), at the start, middle and end of the side that has more room.

    Args:
        size: The box's side in pixels, or (height, width).

    Raises:
        InputError: While loading, if the box does not fit a video's frames.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4, views=5), size=32, transforms=[T.ThreeCrop(32)])
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 15, 4, 3, 32, 32])
    """

    @property
    def count(self) -> int:
        return 3

    def nth(self, view: View, number: int) -> View:
        is_wide = view.width - self.shape[1] >= view.height - self.shape[0]
        return crop_at(view, *((number / 2, 0.5) if is_wide else (0.5, number / 2)), self.shape)


@dataclass(frozen=True)
class FiveCrop(Crop, Views):
    """Boxes of `size`, an int or (h, w), in torchvision's order: top left and right, bottom left and right, centre.

    The last is `CenterCrop`'s box, which can lie one pixel from torchvision's where the margin is odd.

    Args:
        size: The box's side in pixels, or (height, width).

    Raises:
        InputError: While loading, if the box does not fit a video's frames.

    Example:
        >>> T.FiveCrop(224).count
        5
    """

    @property
    def count(self) -> int:
        return 5

    def nth(self, view: View, number: int) -> View:
        return crop_at(view, *FIVE_PLACES[(number + 1) % 5], self.shape)


@dataclass(frozen=True)
class TenCrop(FiveCrop):
    """The five crops of `size`, and then those of the mirrored frame.

    Args:
        size: The box's side in pixels, or (height, width).

    Raises:
        InputError: While loading, if the box does not fit a video's frames.

    Example:
        >>> T.TenCrop(224).count
        10
    """

    @property
    def count(self) -> int:
        return 10

    def nth(self, view: View, number: int) -> View:
        return super().nth(view if number < 5 else view.mirrored(), number % 5)
