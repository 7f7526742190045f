"""Changes of pixel values."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from streamvid.errors import InputError, InputTypeError, require_above_zero, require_between
from streamvid.ops.adjusting import Kind, Step, adjust
from streamvid.ops.blurring import blur
from streamvid.ops.normalizing import normalize
from streamvid.outputs.context import Context
from streamvid.transforms.arguments import check_clips, checked_numbers, checked_range

Spread = float | tuple[float, float] | None


class Normalize:
    """float32 `(x / 255 - mean) / std`, with ImageNet's statistics by default.

    Floats may run to 255 or to 1, so for them `max_value` must say which; it takes the place of 255. Where only
    crops, flips and RandomErasing follow in `transforms`, this applies to RGB outputs alone: flow and dynamic images
    still come from the uint8 frames.

    Args:
        mean, std: One value, or one for each of red, green and blue, on a scale of 0 to 1.
        max_value: What float frames run to.

    Raises:
        InputError: A mean is above 1, a deviation is not positive, or float frames come with no `max_value`.

    Example:
        >>> T.Normalize(0.5, 0.5)(torch.full((3, 1, 1), 255, dtype=torch.uint8)).flatten()
        tensor([1.0000, 1.0000, 1.0000])
    """

    def __init__(
        self,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        max_value: float | None = None,
    ) -> None:
        fault = f"Normalize needs one or three means and positive deviations, not {mean} and {std}."
        try:
            self._mean, self._std = (np.asarray(values, float).ravel() for values in (mean, std))
        except (TypeError, ValueError):
            raise InputTypeError(fault) from None
        sizes_fit = {len(self._mean), len(self._std)} <= {1, 3}
        if not (sizes_fit and np.isfinite(self._mean).all() and (self._std > 0).all()):
            raise InputError(fault)
        if max_value is not None:
            require_above_zero(max_value=max_value)
        elif self._mean.max() > 1:
            raise InputError(f"Normalize's mean runs from 0 to 1, and {mean} is in levels. Divide mean and std by 255.")
        self._max_value = max_value

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        if clips.is_floating_point() and self._max_value is None:
            raise InputError(
                f"Normalize got {clips.dtype} frames, which could run to 255 or to 1. "
                "Say which with Normalize(max_value=255) or Normalize(max_value=1)."
            )
        if clips.ndim >= 3 and clips.shape[-3] not in (1, 3) and max(len(self._mean), len(self._std)) > 1:
            raise InputError(f"Normalize has values for 3 channels, but got frames of shape {tuple(clips.shape)}.")
        gain = 1 / self._std / (self._max_value or 255 if clips.is_floating_point() else 255)
        return normalize(clips, gain, -self._mean / self._std)


@dataclass(frozen=True)
class ColorJitter:
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order, as torchvision's does.

    It takes and gives uint8 (B, T, 3, H, W). A clip draws once; contrast turns on each frame's own mean.

    Args:
        brightness, contrast, saturation: The factor's (min, max), or `x` for (max(0, 1 - x), 1 + x).
        hue: The turn's (min, max) within -0.5 to 0.5, or `x` for (-x, x).

    Raises:
        InputError: A range is out of order or past its limits, or the frames are not uint8 RGB.

    Example:
        >>> transforms = [T.RandomResizedCrop(224), T.ColorJitter(0.4, 0.4, 0.4, 0.1)]
    """

    brightness: Spread = None
    contrast: Spread = None
    saturation: Spread = None
    hue: Spread = None

    def __post_init__(self) -> None:
        for name in "brightness", "contrast", "saturation", "hue":
            neutral, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
            if (value := getattr(self, name)) is None:
                continue
            if isinstance(value, numbers.Real):
                require_between(0, high, **{name: value})
                value = max(neutral - float(value), low), neutral + float(value)
            value = checked_range(name, value, low, high)
            object.__setattr__(self, name, None if value == (neutral, neutral) else value)

    def steps(self, rng: np.random.Generator) -> list[Step]:
        """What a clip with this generator gets."""
        kinds = Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE
        chosen = [(kinds[n], getattr(self, kinds[n].name.lower())) for n in rng.permutation(len(kinds))]
        return [Step(kind, rng.uniform(*limits)) for kind, limits in chosen if limits]

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        generators = check_clips(self, clips, ctx, rgb_bytes=True).generators
        return adjust(clips, [self.steps(rng) for rng in generators])


@dataclass(frozen=True)
class RandomGrayscale:
    """Turns a clip grey with probability `p`. It takes and gives uint8 (B, T, 3, H, W).

    Raises:
        InputError: `p` is not from 0 to 1, or the frames are not uint8 RGB.

    Example:
        >>> transforms = [T.RandomResizedCrop(224), T.RandomGrayscale(0.2)]
    """

    p: float = 0.1

    def __post_init__(self) -> None:
        require_between(0, 1, p=self.p)

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        generators = check_clips(self, clips, ctx, rgb_bytes=True).generators
        return adjust(clips, [[Step(Kind.SATURATION, 0.0)] if rng.random() < self.p else [] for rng in generators])


@dataclass(frozen=True)
class GaussianBlur:
    """Blurs each clip by a Gaussian of random width, with the border reflected. Clips keep their shape and type.

    Args:
        kernel_size: An odd number of pixels, or (width, height).
        sigma: The standard deviation in pixels, or its (min, max).

    Raises:
        InputError: `kernel_size` is even or reaches past the frame's far side, or `sigma` is not positive.

    Example:
        >>> transforms = [T.RandomResizedCrop(224), T.GaussianBlur(23, sigma=(0.1, 2.0))]
    """

    kernel_size: int | tuple[int, int]
    sigma: float | tuple[float, float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        sides = checked_numbers("kernel_size", self.kernel_size, (1, 2), "a number or (width, height)")
        if any(side < 1 or side % 2 != 1 for side in sides):
            raise InputError(f"kernel_size must be odd and positive, not {self.kernel_size!r}.")
        sigma = checked_numbers("sigma", self.sigma, (1, 2), "a number or (min, max)")
        object.__setattr__(self, "kernel_size", (int(sides[0]), int(sides[-1])))
        object.__setattr__(self, "sigma", checked_range("sigma", (sigma[0], sigma[-1]), positive=True))

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        assert isinstance(self.kernel_size, tuple) and isinstance(self.sigma, tuple)
        generators = check_clips(self, clips, ctx).generators
        return blur(clips, self.kernel_size, [rng.uniform(*self.sigma) for rng in generators])
