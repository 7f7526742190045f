"""Rank pooling for both devices.

Every method is a weighted sum of a window's T prepared frames, and finds its weights on their T x T Gram
matrix. A prepared frame is a running mean: less the first frame, which cancels in the ranking methods and
would cost precision, or with `root`, under a signed square root.
"""

from types import ModuleType

import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, require_above_zero, require_one_of
from streamvid.ops import checks, dispatch
from streamvid.ops.rank import cpu, cuda

METHODS = ("ranksvm", "svr", "approximate")
MAX_FRAMES = 512
# `ranksvm` scales frames so that a difference of this many levels in every pixel has length 1, at any image size.
# With a much smaller unit, the margin is met by amplifying the codec's noise between near-identical frames.
_UNIT_LEVELS = 10
# Coordinate descent stops when no margin is wrong by more than this, or after this many sweeps.
_TOLERANCE = 1e-3
_SWEEPS = 2000


def check_settings(length: int, method: str, delta: float) -> None:
    require_one_of(METHODS, method=method)
    if not 1 <= length <= MAX_FRAMES:
        raise InputError(f"Rank pooling takes 1 to {MAX_FRAMES} frames, not {length}.")
    require_above_zero(delta=delta)


def _weights(kernels: ModuleType, frames: Tensor, windows: Tensor, method: str, delta: float) -> Tensor:
    count, length = windows.shape
    times = torch.arange(1, length + 1, dtype=torch.float64, device=frames.device)
    if method == "approximate":
        return (2 * times - length - 1).expand(count, length)
    gram = kernels.gram(frames, windows, method == "svr")
    if method == "ranksvm":
        unit = _UNIT_LEVELS * frames.shape[1] ** 0.5
        return kernels.rank_svm(gram / unit**2, float(delta), _TOLERANCE, _SWEEPS) / unit
    scale = gram.diagonal(dim1=1, dim2=2).clamp_min(1e-30).rsqrt()
    ridge = torch.eye(length, dtype=torch.float64, device=frames.device) / (2 * delta)
    system = gram * scale[:, :, None] * scale[:, None, :] + ridge
    return kernels.solve(system, times.expand(count, length)[..., None])[..., 0] * scale


def _pool(frames: Tensor, windows: Tensor, method: str, delta: float, dtype: torch.dtype) -> Tensor:
    check_settings(windows.shape[1], method, delta)
    kernels = cuda if dispatch.uses_cuda(frames) else cpu
    flat = (frames if frames.dtype == torch.uint8 else frames.float()).flatten(1).contiguous()
    weights = _weights(kernels, flat, windows, method, delta).float().contiguous()
    out = frames.new_empty((len(windows), *frames.shape[1:]), dtype=dtype)
    kernels.combine(flat, windows, weights, method == "svr", out.flatten(1))
    return out


@dispatch.kernel_op
def rank_pool(clips: Tensor, method: str = "ranksvm", *, delta: float = 1.0) -> Tensor:
    """Pool clips (..., T, C, H, W), in levels of 0..255, into float32 (..., C, H, W).

    - `ranksvm`: the vector that ranks the running means in time, under a pairwise hinge loss of weight
      `delta`. The means are divided by 10 * sqrt(C * H * W).
    - `svr`: the least-squares regression, with C = `delta` and no bias, of 1..T on the running means after a
      signed square root and an L2 norm.
    - `approximate`: Bilen et al.'s fixed weights.

    Args:
        clips: uint8 or float, with T up to 512.
        method: One of those above.
        delta: A positive weight.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> ops.rank_pool(frames).shape
        torch.Size([3, 96, 128])
    """
    if clips.ndim < 4 or 0 in clips.shape[-4:]:
        raise InputError(f"clips must have the shape (..., T, C, H, W), not {tuple(clips.shape)}.")
    frames = clips.flatten(0, -4)
    windows = torch.arange(len(frames), device=clips.device).view(-1, clips.shape[-4])
    return _pool(frames, windows, method, delta, torch.float32).view(*clips.shape[:-4], *clips.shape[-3:])


@dispatch.kernel_op
def dynamic_images(frames: Tensor, windows: Tensor, method: str = "ranksvm", *, delta: float = 1.0) -> Tensor:
    """Rank-pool windows of `frames` (M, C, H, W) into uint8 pictures (N, C, H, W), without copying frames.

    Row n of `windows` (N, T) lists the frames of picture n; numbers outside 0..M-1 mean the nearest end.
    Each picture is scaled from its own minimum and maximum to 0..255, and a constant one becomes 128.

    Args:
        frames: In levels of 0..255.
        windows: Whole numbers.
        method, delta: As in `rank_pool`.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> ops.dynamic_images(frames, torch.tensor([[0, 1, 2]])).shape
        torch.Size([1, 3, 96, 128])
    """
    checks.check_tensors(windows=windows)
    if frames.ndim != 4 or 0 in frames.shape or windows.ndim != 2:
        raise InputError(f"Expected (M, C, H, W) and (N, T), not {tuple(frames.shape)} and {tuple(windows.shape)}.")
    windows = upload(windows.long().clamp(0, len(frames) - 1).contiguous(), frames.device)
    return _pool(frames, windows, method, delta, torch.uint8)
