"""Clips as cropped YUV planes, with the filters that turn them into RGB. `video.render` chooses the filters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.ops import cuda


@dataclass(frozen=True)
class Planes:
    """Stands for a uint8 tensor of `shape` = (B, frames, 3, H, W)."""

    shape: tuple[int, ...]
    data: Tensor  # uint8. Each clip's frames in turn, each frame as its Y, U and V boxes.
    boxes: (
        np.ndarray
    )  # int64 (B, 5): where the clip starts in `data`; the height and width of its Y, then of its U and V.
    firsts: np.ndarray  # int32 (B, 2, W + H): for luma and for chroma, each output column's and row's first input.
    weights: np.ndarray  # float32 (B, 2, W + H, taps)
    matrices: np.ndarray  # float32 (B, 3, 4): from (Y, U, V, 1) to RGB.

    @classmethod
    def of(cls, clip_shape: tuple[int, ...], data: Tensor, starts: Sequence[int], crops: Sequence[Any]) -> "Planes":
        """`crops` are each clip's `video.render.PlaneCrop`."""
        width = clip_shape[-1]
        taps = max(weights.shape[1] for crop in crops for _, weights in crop.filters)
        firsts = np.zeros((len(crops), 2, width + clip_shape[-2]), np.int32)
        weights = np.zeros((*firsts.shape, taps), np.float32)
        for row, crop in enumerate(crops):
            for number, (first, weight) in enumerate(crop.filters):
                place = row, number // 2, slice(width, None) if number % 2 else slice(width)
                firsts[place], weights[place][:, : weight.shape[1]] = first, weight
        boxes = np.array([(start, *crop.sizes) for start, crop in zip(starts, crops, strict=True)], np.int64)
        return cls((len(crops), *clip_shape), data, boxes, firsts, weights, np.stack([crop.matrix for crop in crops]))

    def pin_memory(self) -> "Planes":
        return replace(self, data=self.data.pin_memory())

    def to(self, device: torch.device, *, non_blocking: bool) -> "Planes":
        return replace(self, data=self.data.to(device, non_blocking=non_blocking))

    def convert_into(self, out: Tensor) -> None:
        """Copy the planes to `out`'s device, and fill it. All of this is queued on the current stream."""
        count, frames, _, height, width = self.shape
        data = self.data.to(out.device, torch.uint8, non_blocking=True)
        tables = [upload(table, out.device) for table in (self.boxes, self.firsts, self.weights, self.matrices)]
        sizes = frames, height, width, self.weights.shape[-1]
        cuda.launch_per_pixel("yuv/yuv.cu", "to_rgb", count * frames, height * width, out, data, *tables, *sizes)
