"""Changes of pixel values."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from streamvid.ops.backend import upload
from streamvid.transforms.context import Context


class Normalize:
    """float32 `(x / 255 - mean) / std`, with ImageNet's statistics by default. Float input is not divided by 255.

    Where only crops and flips follow it in `transforms`, it applies to RGB outputs alone: flow and dynamic
    images still come from the uint8 frames.
    """

    def __init__(
        self,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
    ) -> None:
        self._mean, self._std = (np.reshape(values, (-1, 1, 1)).astype(float) for values in (mean, std))
        if not ({len(self._mean), len(self._std)} <= {1, 3} and (self._std > 0).all()):
            raise ValueError(f"Normalize needs one or three means and positive deviations, not {mean} and {std}.")

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        gain = 1 / self._std / (1 if clips.is_floating_point() else 255)
        offset = -self._mean / self._std
        return (clips * upload(gain, clips.device, torch.float32)).add_(upload(offset, clips.device, torch.float32))
