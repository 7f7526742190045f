"""Changes of pixel values."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, InputTypeError, require_above_zero
from streamvid.outputs.context import Context


class Normalize:
    """float32 `(x / 255 - mean) / std`, with ImageNet's statistics by default.

    Floats may run to 255 or to 1, so for them `max_value` must say which; it takes the place of 255. Where only
    crops and flips follow in `transforms`, this applies to RGB outputs alone: flow and dynamic images still come
    from the uint8 frames.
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
            self._mean, self._std = (np.asarray(values, float).reshape(-1, 1, 1) for values in (mean, std))
        except (TypeError, ValueError):
            raise InputTypeError(fault) from None
        sizes_fit = {len(self._mean), len(self._std)} <= {1, 3}
        if not (sizes_fit and np.isfinite(self._mean).all() and (self._std > 0).all()):
            raise InputError(fault)
        if max_value is not None:
            require_above_zero(max_value=max_value)
        self._max_value = max_value

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        if clips.is_floating_point() and self._max_value is None:
            raise InputError(
                f"Normalize got {clips.dtype} frames, which could run to 255 or to 1. "
                "Say which with Normalize(max_value=255) or Normalize(max_value=1)."
            )
        gain = 1 / self._std / (self._max_value or 255 if clips.is_floating_point() else 255)
        offset = -self._mean / self._std
        return (clips * upload(gain, clips.device, torch.float32)).add_(upload(offset, clips.device, torch.float32))
