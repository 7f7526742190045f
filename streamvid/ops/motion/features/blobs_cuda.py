"""The steps of `blobs` on CUDA. The functions mirror those of `blobs_cpu`; the kernels are in `blobs.cu`."""

import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.ops import cuda
from streamvid.ops.motion.features.found import LARGEST, LENGTH, Features
from streamvid.ops.motion.features.grid import PATCH, RING, Grid

_SOURCE = "motion/features/blobs.cu"
_TILE_WIDTH = 32
_MACROS = {"TILE_WIDTH": _TILE_WIDTH, "RING": RING.shape[1], "PATCH": PATCH.shape[1]}


def shrink(images: Tensor, factor: int) -> Tensor:
    count, _, height, width = images.shape
    out = images.new_empty((count, height // factor, width // factor), dtype=torch.float32)
    tiles = count * -(-out.shape[1] // (cuda.THREADS // _TILE_WIDTH)) * -(-out.shape[2] // _TILE_WIDTH)
    arguments = images, out, *images.shape[1:], factor
    cuda.launch(_SOURCE, "shrink", tiles, *arguments, BYTES=images.dtype == torch.uint8, **_MACROS)
    return out


def find(level: Tensor, half: Tensor, grid: Grid, least: float, out: Features) -> None:
    tensors = level, half, upload(RING, level.device), upload(PATCH, level.device), *out
    cells = grid.cell, grid.down, grid.across, grid.first, out.points.shape[1]
    numbers = map(float, (grid.scale, least, LENGTH, LARGEST))
    warps = len(level) * grid.down * grid.across
    cuda.launch_per_pixel(_SOURCE, "find", 1, 32 * warps, *tensors, *level.shape, *cells, *numbers, BYTES=0, **_MACROS)
