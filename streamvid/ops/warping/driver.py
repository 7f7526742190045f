"""Bilinear perspective warps, for both devices."""

import torch
from torch import Tensor

from streamvid._kernels.threads import in_threads
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, require_one_of
from streamvid.ops import checks, cuda, dispatch
from streamvid.ops.warping import cpu


def _inverses(matrices: Tensor, height: int, width: int) -> Tensor:
    """Up to scale, which is chosen so that the middle of the output has w = 1. Behind the camera, w is negative."""
    columns = matrices.double().mT
    adjugate = torch.linalg.cross(columns.roll(-1, 1), columns.roll(-2, 1))
    w = adjugate[:, 2, 0] * (width - 1) / 2 + adjugate[:, 2, 1] * (height - 1) / 2 + adjugate[:, 2, 2]
    return (adjugate / w[:, None, None]).float().contiguous()


def _warp(
    frames: Tensor, matrices: Tensor, size: tuple[int, int] | None, border: str, masked: bool
) -> tuple[Tensor, Tensor]:
    if (
        frames.ndim != 4
        or frames.dtype not in (torch.uint8, torch.float32)
        or frames.shape[3] < 2
        or not frames.shape[2]
    ):
        raise InputError(
            f"frames must be uint8 or float32 (N, C, H, W) with W > 1, not {frames.dtype} {tuple(frames.shape)}."
        )
    checks.check_tensors(matrices=matrices)
    if matrices.shape != (len(frames), 3, 3):
        raise InputError(f"{len(frames)} frames need matrices ({len(frames)}, 3, 3), not {tuple(matrices.shape)}.")
    require_one_of(("zeros", "replicate"), border=border)
    count, channels, *source_size = frames.shape
    height, width = source_size if size is None else checks.height_and_width(size)
    out = frames.new_empty((count, channels, height, width))
    mask = frames.new_empty((count, int(masked), height, width), dtype=torch.uint8)
    tensors = frames.contiguous(), upload(_inverses(matrices, height, width), frames.device), out, mask
    if dispatch.uses_cuda(frames):
        pack = 4 if width % 4 == 0 else 1
        macros = {"BYTES": frames.dtype == torch.uint8, "ZEROS": border == "zeros", "MASK": masked, "PACK": pack}
        sizes = channels, *source_size, height, width
        cuda.launch_per_pixel("warping/warp.cu", "warp", count, height * width // pack, *tensors, *sizes, **macros)
    else:
        in_threads(lambda part: cpu.warp(*(t.numpy()[part] for t in tensors), border == "zeros"), count)
    return out, mask.view(torch.bool)


@dispatch.kernel_op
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


@dispatch.kernel_op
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
    return _warp(frames, matrices, size, border, True)
