"""Gaussian blur with a width for each clip: Numba on the CPU, and Kornia's convolutions on accelerators."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.memory import fresh
from streamvid._kernels.threads import in_threads
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError
from streamvid.ops.blurring import cpu
from streamvid.ops.dispatch import without_autocast


def _weights(taps: int, sigmas: NDArray[np.float64]) -> NDArray[np.float32]:
    weights = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / sigmas[:, None]) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def blur(clips: Tensor, kernel_size: tuple[int, int], sigmas: Sequence[float]) -> Tensor:
    """Blur clips (B, ..., H, W), uint8 or float, by a kernel of odd (width, height). The border is reflected."""
    height, width = clips.shape[-2:]
    if kernel_size[0] // 2 >= width or kernel_size[1] // 2 >= height:
        raise InputError(f"A kernel_size of {kernel_size} is too large for {height}x{width} frames. Make it smaller.")
    planes = clips.detach().reshape(-1, height, width)
    each = np.repeat(sigmas, len(planes) // len(clips))
    across, down = (_weights(taps, each) for taps in kernel_size)
    if clips.is_cpu:
        source = (planes if planes.dtype == torch.uint8 else planes.float()).contiguous().numpy()
        out = fresh(source.shape, source.dtype)
        in_threads(lambda part: cpu.blur(source[part], across[part], down[part], out[part]), len(out))
        return torch.from_numpy(out).to(clips.dtype).view(clips.shape)
    from kornia.filters import filter2d_separable

    with without_autocast(clips):
        blurred = filter2d_separable(planes[:, None].float(), upload(across, clips.device), upload(down, clips.device))
    return (blurred if clips.is_floating_point() else blurred.round_()).to(clips.dtype).reshape(clips.shape)
