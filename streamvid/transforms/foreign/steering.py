"""Those of torchvision's crops, flips and resizes that we have no name for. Workers need no torchvision for them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamvid.outputs.context import Transform
from streamvid.sampling import Size, View, sides_of
from streamvid.transforms import resizing, views
from streamvid.transforms.geometry import CornerCrop, Crop, Geometric, RandomFlip


def _upside_down(view: View) -> View:
    return view._replace(top=view.top + view.down, down=-view.down)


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


class RandomResizedCrop(resizing.RandomResizedCrop):
    """Ours, but for where it may steer."""


def _centre(view: View, size: tuple[int, int]) -> View:
    """An odd margin's half is rounded to even. Our own crops round it down, as released checkpoints expect."""
    return view.crop(round((view.height - size[0]) / 2), round((view.width - size[1]) / 2), *size)


class CenterCrop(Crop):
    def place(self, view: View, rng: np.random.Generator) -> View:
        return _centre(view, self.shape)


class FiveCrop(views.FiveCrop):
    def nth(self, view: View, number: int) -> View:
        return _centre(view, self.shape) if number == 4 else super().nth(view, number)


@dataclass(frozen=True)
class TenCrop(FiveCrop):
    vertical_flip: bool

    @property
    def count(self) -> int:
        return 10

    def nth(self, view: View, number: int) -> View:
        if number >= 5:
            view = _upside_down(view) if self.vertical_flip else view.mirrored()
        return super().nth(view, number % 5)


@dataclass(frozen=True)
class VerticalFlip(Geometric):
    p: float

    def place(self, view: View, rng: np.random.Generator) -> View:
        return _upside_down(view) if rng.random() < self.p else view


def _may_enlarge(step: Geometric, height: int, width: int) -> bool:
    """Whether it is a resize of torchvision's that can enlarge a picture of at least this size."""
    if isinstance(step, Resize):
        return step.size[0] > height or step.size[1] > width
    if isinstance(step, ResizeShortSide):
        return max(step.sides) > min(height, width)
    if isinstance(step, RandomResizedCrop):
        shortest = math.sqrt(height * width * step.scale[0] * min(step.ratio[0], 1 / step.ratio[1]))
        return max(sides_of(step.size)) > min(shortest, height, width)
    return False


def _least_size(step: Geometric) -> tuple[int, int]:
    if isinstance(step, Crop | Resize | resizing.RandomResizedCrop):
        return sides_of(step.size)
    return sides_of(min(step.sides) if isinstance(step, ResizeShortSide) and step.max_size is None else 1)


def leading(steps: Iterable[Transform], size: Size | None) -> Iterator[Geometric]:
    """The opening steps that can be one resampling, after the loader's `size`.

    They end at a resize of torchvision's that may enlarge a scaled picture, which would get its lost detail back.
    """
    least = None if size is None else sides_of(size)  # None until the picture is scaled.
    for step in steps:
        if not isinstance(step, Geometric) or (least and _may_enlarge(step, *least)):
            return
        yield step
        only_cuts = isinstance(step, Crop) and not isinstance(step, CornerCrop)
        if not isinstance(step, RandomFlip | VerticalFlip | views.Repeat) and (least or not only_cuts):
            least = _least_size(step)
