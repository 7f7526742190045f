"""Those of torchvision's crops, flips and resizes that we have no name for. Workers need no torchvision for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from streamvid.errors import InputError
from streamvid.outputs.context import Context
from streamvid.sampling import View
from streamvid.transforms.geometry import Geometric


@dataclass(frozen=True)
class Resize(Geometric):
    size: tuple[int, int]

    def place(self, view: View, rng: np.random.Generator) -> View:
        return view.crop(0, 0, *view.size, self.size)


@dataclass(frozen=True)
class ResizeShortSide(Geometric):
    """To one of `sides`, or less where the long side would pass `max_size`."""

    sides: Sequence[int]
    max_size: int | None

    def place(self, view: View, rng: np.random.Generator) -> View:
        short = self.sides[int(rng.integers(len(self.sides)))]
        long = int(short * max(view.size) / min(view.size))
        if self.max_size is not None and long > self.max_size:
            short, long = max(int(self.max_size * short / long), 1), self.max_size
        return view.crop(0, 0, *view.size, (long, short) if view.width <= view.height else (short, long))

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        if len(set(self.sides)) > 1:
            raise InputError("A resize to a random size must be among the crops and flips that open transforms.")
        return super().__call__(clips, ctx)


@dataclass(frozen=True)
class CenterCrop(Geometric):
    """An odd margin's half is rounded to even, where our own CenterCrop rounds it down."""

    size: tuple[int, int]

    def place(self, view: View, rng: np.random.Generator) -> View:
        return view.crop(round((view.height - self.size[0]) / 2), round((view.width - self.size[1]) / 2), *self.size)


@dataclass(frozen=True)
class VerticalFlip(Geometric):
    p: float

    def place(self, view: View, rng: np.random.Generator) -> View:
        return view._replace(top=view.top + view.down, down=-view.down) if rng.random() < self.p else view
