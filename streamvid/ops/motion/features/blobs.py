"""The default features: the strongest blob of each grid cell, described by an upright-turned patch.

One keypoint per cell needs no sort, and spreads keypoints over the frame, so that the background outvotes a
richly textured object. The steps are in `blobs_cpu` and `blobs_cuda`.
"""

import torch
from torch import Tensor

from streamvid._kernels.threads import in_chunks
from streamvid.ops import dispatch
from streamvid.ops.motion.features import blobs_cpu, blobs_cuda
from streamvid.ops.motion.features.found import Features
from streamvid.ops.motion.features.grid import PATCH, grids

_SMALLEST_FRAME = 12
_MIN_RESPONSE = 1.0  # Of the Hessian's determinant, in squared grey levels. Flat areas stay below it.
_CUDA_CHUNK = 1 << 25  # Pixels of the finest level.
_CPU_CHUNK = 8  # Frames.


@dispatch.kernel_op
def detect(frames: Tensor) -> Features:
    count, _, height, width = frames.shape
    if not count or min(height, width) < _SMALLEST_FRAME:
        return Features(*(frames.new_zeros((count, 1, size), dtype=torch.float32) for size in (2, PATCH.shape[1])))
    levels, on_cuda = grids(height, width), dispatch.uses_cuda(frames)
    steps = blobs_cuda if on_cuda else blobs_cpu
    points, descriptors = (
        frames.new_empty((count, levels[-1].slots.stop, size), dtype=torch.float32) for size in (2, PATCH.shape[1])
    )

    def fill(part: slice) -> None:
        level = steps.shrink(frames[part].contiguous(), levels[0].scale)
        for grid in levels:
            half = steps.shrink(level[:, None], 2)
            steps.find(level, half, grid, _MIN_RESPONSE, Features(points[part], descriptors[part]))
            level = half

    chunk = _CUDA_CHUNK * levels[0].scale ** 2 // (height * width) if on_cuda else _CPU_CHUNK
    in_chunks(fill, count, chunk, threaded=not on_cuda)
    return Features(points, descriptors)
