"""RandAugment (Cubuk et al., 2020), with torchvision's fourteen operations and their strengths."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from streamvid.errors import InputError, require_between, require_one_of, require_whole
from streamvid.ops.adjusting import Kind, Step, adjust
from streamvid.outputs.context import Context
from streamvid.transforms.arguments import check_clips, checked_numbers, interpolation_name

_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_FACTORS = {
    "Brightness": Kind.BRIGHTNESS,
    "Color": Kind.SATURATION,
    "Contrast": Kind.CONTRAST,
    "Sharpness": Kind.SHARPNESS,
}
OPERATIONS = ("Identity", *_MOVES, *_FACTORS, "Posterize", "Solarize", "AutoContrast", "Equalize")


def _matrix(name: str, strength: float, height: int, width: int) -> NDArray[np.float64]:
    """From old pixels to new, for a strength of -1 to 1."""
    matrix, axis = np.eye(3), int(name.endswith("Y"))
    if name.startswith("Translate"):
        matrix[axis, 2] = int(strength * 150 / 331 * (width, height)[axis])
        return matrix
    if name == "Rotate":
        cos, sin = math.cos(math.radians(30 * strength)), math.sin(math.radians(30 * strength))
        matrix[:2, :2], fixed = [[cos, sin], [-sin, cos]], np.array([width - 1, height - 1]) / 2
    else:
        matrix[axis, 1 - axis], fixed = -0.3 * strength, np.array([-0.5, -0.5])
    matrix[:2, 2] = fixed - matrix[:2, :2] @ fixed
    return matrix


@dataclass(frozen=True)
class RandAugment:
    """Applies `num_ops` operations, each drawn from torchvision's fourteen: shears, shifts, a turn, and colour.

    It takes and gives uint8 (B, T, 3, H, W). A clip draws once; contrast, auto-contrast and equalisation turn on each
    frame's own levels. `batch.matrices` follows the operations that move pixels.

    Args:
        num_ops: How many operations follow each other.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        interpolation: "nearest" or "bilinear", or torchvision's InterpolationMode for either.
        fill: The level, or (R, G, B), of what a move uncovers. None is black.

    Raises:
        InputError: An argument is past its limits, or the frames are not uint8 RGB.

    Example:
        >>> transforms = [T.RandomResizedCrop(224), T.RandomFlip(), T.RandAugment(4, 7), T.Normalize()]
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        require_whole(0, num_ops=self.num_ops)
        require_whole(2, num_magnitude_bins=self.num_magnitude_bins)
        require_between(0, self.num_magnitude_bins - 1, magnitude=self.magnitude)
        object.__setattr__(self, "interpolation", interpolation_name(self.interpolation))
        require_one_of(("nearest", "bilinear"), interpolation=self.interpolation)
        if self.fill is not None:
            fill = checked_numbers("fill", self.fill, (1, 3), "a level or (R, G, B)")
            if not all(0 <= level <= 255 for level in fill):
                raise InputError(f"fill must be in levels from 0 to 255, not {self.fill!r}.")
            object.__setattr__(self, "fill", fill)

    def step(self, name: str, sign: int, height: int, width: int) -> Step:
        """One of OPERATIONS, for frames of this size. `sign`, 1 or -1, is the direction of those that have one."""
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        if name in _MOVES:
            # A shift is by whole pixels, and needs no interpolation.
            kind = Kind.NEAREST if name.startswith("Translate") else Kind[self.interpolation.upper()]
            assert self.fill is None or isinstance(self.fill, tuple)
            return Step(kind, matrix=_matrix(name, sign * strength, height, width), fill=self.fill)
        if name in _FACTORS:
            return Step(_FACTORS[name], 1 + sign * float(np.float32(0.9 * strength)))
        amounts = {"Posterize": round(8 - 4 * strength), "Solarize": 255 * (1 - strength)}
        return Step(Kind[name.upper()], amounts.get(name, 0.0))

    def draw(self, rng: np.random.Generator) -> list[tuple[str, int]]:
        """The operations that a clip with this generator gets, each with its sign."""
        draws = rng.integers(2 * len(OPERATIONS), size=self.num_ops).tolist()
        return [(OPERATIONS[draw // 2], 1 - 2 * (draw % 2)) for draw in draws]

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        ctx = check_clips(self, clips, ctx, rgb_bytes=True)
        programs = [[self.step(*drawn, *clips.shape[-2:]) for drawn in self.draw(rng)] for rng in ctx.generators]
        moves = [[step.matrix for step in steps if step.matrix is not None] for steps in programs]
        # One at a time, since what leaves the frame does not come back with a later move.
        for matrices in itertools.zip_longest(*moves, fillvalue=np.eye(3)):
            ctx.moved(np.stack(matrices))
        return adjust(clips, programs)
