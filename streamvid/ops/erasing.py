"""Painting over a box of each clip."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.transfer import upload


class Patch(NamedTuple):
    """`values` (C, h, w) go at `top` and `left` in every frame of a clip."""

    clip: int
    top: int
    left: int
    values: NDArray[np.float32]


def paste(clips: Tensor, patches: Sequence[Patch]) -> None:
    """Change clips (B, ..., C, H, W) in place. On an accelerator, all the patches are one launch."""
    if clips.is_cpu:
        for clip, top, left, values in patches:
            height, width = values.shape[1:]
            clips[clip, ..., top : top + height, left : left + width] = torch.tensor(values)
    elif patches:
        places = [np.mgrid[n : n + 1, y : y + v.shape[1], x : x + v.shape[2]].reshape(3, -1) for n, y, x, v in patches]
        numbers, rows, columns = upload(np.concatenate(places, 1), clips.device)
        colours = np.concatenate([patch.values.reshape(len(patch.values), -1).T for patch in patches])
        shape = len(colours), *[1] * (clips.ndim - 4), -1
        clips[numbers, ..., rows, columns] = upload(colours.reshape(shape), clips.device, clips.dtype)
