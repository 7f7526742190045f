"""Hiding a random box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from streamvid.errors import InputError, require_between
from streamvid.ops.erasing import Patch, paste
from streamvid.outputs.context import Context
from streamvid.transforms.arguments import check_clips, checked_numbers, checked_range
from streamvid.transforms.resizing import random_shapes


@dataclass(frozen=True)
class RandomErasing:
    """Paints over one box in all the frames of a clip, with probability `p`. Clips keep their shape and type.

    After a closing Normalize it applies to RGB outputs alone, as that does.

    Args:
        scale: The box's least and greatest share of the frame's area.
        ratio: Its least and greatest height over width. If ten draws do not fit, nothing is erased.
        value: A number or one for each channel, in the frames' own units. "random" is noise, the same in every frame:
            standard normal for floats, and even over 0 to 255 for uint8.
        inplace: Whether it may change the tensor that it is given. A loader sets this itself where it is safe.

    Raises:
        InputError: A range is out of order or past its limits, or `value` does not suit the frames.

    Example:
        >>> transforms = [T.RandomResizedCrop(224), T.Normalize(), T.RandomErasing(0.25, value="random")]
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0.0
    inplace: bool = False

    def __post_init__(self) -> None:
        require_between(0, 1, p=self.p)
        object.__setattr__(self, "scale", checked_range("scale", self.scale, 0, 1))
        object.__setattr__(self, "ratio", checked_range("ratio", self.ratio, positive=True))
        if not (isinstance(self.value, str) and self.value == "random"):
            wanted = 'a number, one for each of 3 channels, or "random"'
            object.__setattr__(self, "value", checked_numbers("value", self.value, (1, 3), wanted))

    def _patch(self, clips: Tensor, clip: int, rng: np.random.Generator) -> Patch | None:
        channels, height, width = clips.shape[-3:]
        for across, down in random_shapes(height * width, self.scale, self.ratio, rng):
            if down < height and across < width:
                break
        else:
            return None
        top, left = int(rng.integers(height - down + 1)), int(rng.integers(width - across + 1))
        shape = channels, down, across
        if self.value != "random":
            values = np.broadcast_to(np.array(self.value, np.float32).reshape(-1, 1, 1), shape)
        elif clips.is_floating_point():
            values = rng.standard_normal(shape, np.float32)
        else:
            values = rng.integers(256, size=shape).astype(np.float32)
        return Patch(clip, top, left, values) if values.size else None

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        generators = check_clips(self, clips, ctx).generators
        if isinstance(self.value, tuple):
            if len(self.value) not in (1, clips.shape[-3]):
                raise InputError(f"RandomErasing has 3 values for frames of {clips.shape[-3]} channel(s). Give one.")
            if clips.dtype == torch.uint8 and not all(0 <= value <= 255 for value in self.value):
                raise InputError(f"uint8 frames cannot hold the value {self.value}. Put RandomErasing after Normalize.")
        drawn = [self._patch(clips, n, rng) for n, rng in enumerate(generators) if rng.random() < self.p]
        if patches := [patch for patch in drawn if patch is not None]:
            clips = clips if self.inplace else clips.clone(memory_format=torch.contiguous_format)
            paste(clips, patches)
        return clips
