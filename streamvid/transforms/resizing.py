"""The crop of random area and shape."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamvid.errors import InputError
from streamvid.sampling import Size, View, checked_size, sides_of
from streamvid.transforms.arguments import checked_range, interpolation_name
from streamvid.transforms.geometry import Geometric

_ATTEMPTS = 10


def random_shapes(
    area: int, scale: tuple[float, float], ratio: tuple[float, float], rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Attempts at a box's (height, width), as torchvision draws them: evenly in area, and in the log of the ratio."""
    for _ in range(_ATTEMPTS):
        share, aspect = rng.uniform(*scale), math.exp(rng.uniform(math.log(ratio[0]), math.log(ratio[1])))
        yield round(math.sqrt(area * share / aspect)), round(math.sqrt(area * share * aspect))


@dataclass(frozen=True)
class RandomResizedCrop(Geometric):
    """A box of random area and shape, scaled to `size`. At the head of `transforms` it steers decoding.

    Args:
        size: The result's side, or (height, width).
        scale: The least and greatest share of the frame's area.
        ratio: The least and greatest width over height. If ten draws do not fit, the box is the largest central one.
        interpolation, antialias: Only "bilinear" and True, which is how the loader always scales.

    Raises:
        InputError: A range is out of order or not positive, or another interpolation is asked for.

    Example:
        >>> transforms = [T.RandomResizedCrop(224, scale=(0.3, 1.0)), T.RandomFlip()]
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checked_size(self.size))
        object.__setattr__(self, "scale", checked_range("scale", self.scale))
        object.__setattr__(self, "ratio", checked_range("ratio", self.ratio, positive=True))
        if self.scale[0] > 1 or not self.scale[1]:
            raise InputError(f"scale is a share of the frame's area, as in (0.08, 1.0), not {self.scale}.")
        if interpolation_name(self.interpolation) != "bilinear" or not self.antialias:
            raise InputError(
                "RandomResizedCrop scales bilinearly, with antialiasing. For another way, "
                "put torchvision's v2.RandomResizedCrop in transforms, which is slower."
            )

    def place(self, view: View, rng: np.random.Generator) -> View:
        size = sides_of(self.size)
        for height, width in random_shapes(view.height * view.width, self.scale, self.ratio, rng):
            if 0 < height <= view.height and 0 < width <= view.width:
                top, left = int(rng.integers(view.height - height + 1)), int(rng.integers(view.width - width + 1))
                return view.crop(top, left, height, width, size)
        height = max(min(view.height, round(view.width / self.ratio[0])), 1)
        width = max(min(view.width, round(view.height * self.ratio[1])), 1)
        return view.crop((view.height - height) // 2, (view.width - width) // 2, height, width, size)
