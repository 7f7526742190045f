"""Boxes of clips that are already on a CUDA device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.ops import cuda


def resized_crops(clips: Tensor, boxes: Sequence[Sequence[float]], size: tuple[int, int]) -> Tensor:
    """Scale each uint8 clip's box of whole pixels, (left, top, width, height), to `size`, with antialiasing.

    A negative width or height mirrors. Clips are (B, ..., H, W).
    """
    out, planes = clips.new_empty((*clips.shape[:-2], *size)), math.prod(clips.shape[1:-2])
    tensors = clips.contiguous(), upload(boxes, clips.device, torch.float32), out
    sizes = planes, *clips.shape[-2:], *size
    cuda.launch_per_pixel("cropping/crop.cu", "resized_crop", len(clips) * planes, math.prod(size), *tensors, *sizes)
    return out
