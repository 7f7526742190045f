"""Bilinear perspective warps, for both devices."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.threads import in_threads
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, require_one_of
from streamvid.ops import checks, cuda, dispatch
from streamvid.ops.warping import cpu

_BORDERS = ("zeros", "replicate")


def _inverses(matrices: Tensor, height: int, width: int) -> Tensor:
    """Up to scale, which is chosen so that the middle of the output has w = 1. Behind the camera, w is negative."""
    columns = matrices.double().mT
    adjugate = torch.linalg.cross(columns.roll(-1, 1), columns.roll(-2, 1))
    w = adjugate[:, 2, 0] * (width - 1) / 2 + adjugate[:, 2, 1] * (height - 1) / 2 + adjugate[:, 2, 2]
    return (adjugate / w[:, None, None]).float().contiguous()


def _on_cuda(
    frames: Tensor, matrices: Tensor, height: int, width: int, zeros: bool, masked: bool
) -> tuple[Tensor, Tensor | None]:
    count, channels, *source_size = frames.shape
    out = frames.new_empty((count, channels, height, width))
    mask = frames.new_empty((count, int(masked), height, width), dtype=torch.uint8)
    tensors = frames.contiguous(), upload(_inverses(matrices, height, width), frames.device), out, mask
    pack, sizes = 4 if width % 4 == 0 else 1, (channels, *source_size, height, width)
    macros = {"BYTES": frames.dtype == torch.uint8, "ZEROS": zeros, "MASK": masked, "PACK": pack}
    cuda.launch_per_pixel("warping/warp.cu", "warp", count, height * width // pack, *tensors, *sizes, **macros)
    return out, mask.view(torch.bool)


def _on_cpu(
    frames: Tensor, matrices: Tensor, height: int, width: int, zeros: bool, masked: bool
) -> tuple[Tensor, Tensor | None]:
    """In NumPy, since each call into torch takes as long as warping a thousand pixels."""
    source = np.ascontiguousarray(frames.numpy(force=True))
    maps = (matrices if matrices.dtype == torch.float32 else matrices.double()).numpy(force=True)
    count, maps = len(source), np.ascontiguousarray(maps, np.float64)
    out = np.empty((count, source.shape[1], height, width), source.dtype)
    mask = np.empty((count, int(masked), height, width), np.uint8)
    if count == 1:
        cpu.warp(source, maps, out, mask, zeros)
    else:
        in_threads(lambda part: cpu.warp(source[part], maps[part], out[part], mask[part], zeros), count)
    return torch.from_numpy(out), torch.from_numpy(mask.view(bool)) if masked else None


@dispatch.kernel_op
def _on_any_device(frames: Tensor, *arguments: Any) -> tuple[Tensor, Tensor | None]:
    return (_on_cuda if dispatch.uses_cuda(frames) else _on_cpu)(frames, *arguments)


def _warp(
    frames: Tensor, matrices: Tensor, size: tuple[int, int] | None, border: str, masked: bool
) -> tuple[Tensor, Tensor | None]:
    checks.check_tensors(frames=frames, matrices=matrices)
    shape = frames.shape
    if len(shape) != 4 or frames.dtype not in (torch.uint8, torch.float32) or shape[3] < 2 or not shape[2]:
        raise InputError(f"frames must be uint8 or float32 (N, C, H, W) with W > 1, not {frames.dtype} {tuple(shape)}.")
    if matrices.shape != (shape[0], 3, 3):
        raise InputError(f"{shape[0]} frames need matrices ({shape[0]}, 3, 3), not {tuple(matrices.shape)}.")
    require_one_of(_BORDERS, border=border)
    height, width = (shape[2], shape[3]) if size is None else checks.height_and_width(size)
    # NumPy knows no gradients and no autocast, and to switch them off takes as long as a small warp.
    run = _on_cpu if frames.is_cpu and not dispatch.uses_cuda(frames) else _on_any_device
    return run(frames, matrices, height, width, border == "zeros", masked)


def warp(frames: Tensor, matrices: Tensor, *, size: tuple[int, int] | None = None, border: str = "zeros") -> Tensor:
    """Resample uint8 or float32 frames (N, C, H, W) to (N, C, *size), by default their own size.

    Each matrix (N, 3, 3) maps source pixels to output pixels; pixel centres are integers. Outside the source,
    `border` is "zeros" or "replicate".

    Args:
        frames, matrices: One matrix for each frame.
        size: (height, width).
        border: What lies outside.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> right = torch.tensor([[[1.0, 0, 1], [0, 1, 0], [0, 0, 1]]])
        >>> ops.warp(torch.tensor([[[[1.0, 2, 3]]]]), right)
        tensor([[[[0., 1., 2.]]]])
    """
    return _warp(frames, matrices, size, border, False)[0]


def warp_with_mask(
    frames: Tensor, matrices: Tensor, *, size: tuple[int, int] | None = None, border: str = "zeros"
) -> tuple[Tensor, Tensor]:
    """`warp`, and a bool mask (N, 1, *size) of the pixels that come wholly from inside the source.

    Args:
        frames, matrices, size, border: As in `warp`.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> right = torch.tensor([[[1.0, 0, 1], [0, 1, 0], [0, 0, 1]]])
        >>> ops.warp_with_mask(torch.ones(1, 1, 2, 3), right)[1][0, 0, 0]
        tensor([False,  True,  True])
    """
    out, mask = _warp(frames, matrices, size, border, True)
    assert mask is not None
    return out, mask
