"""The default features: the strongest blob of each grid cell, described by an upright-turned patch.

One keypoint per cell needs no sort, and spreads keypoints over the frame, so that the background outvotes a
richly textured object. This module owns the parameters and the pyramid. Its steps are batched torch in
`blobs_torch`, for CUDA, and Numba in `blobs_cpu`.
"""

import math
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from streamvid.ops import backend
from streamvid.ops.features import blobs_cpu, blobs_torch
from streamvid.ops.features.found import Features

_HALVE_FROM = 160  # Frames with a short side of this many pixels start at half size, which tolerates motion blur.
_SMALLEST_LEVEL = 48
_SMALLEST_FRAME = 12
_CELLS = (600, 300)  # About this many on the finest level, and on each of the others.
_LEAST_RESPONSE = 1.0  # Of the Hessian's determinant, in squared grey levels. Flat areas stay below it.
_RING_RADIUS, _PATCH_SPACING, _PATCH_SIGMA = 3.0, 1.25, 3.2  # In pixels of the next level, which is sampled.
_CUDA_CHUNK = 1 << 25  # Pixels.
_CPU_CHUNK = 8  # Frames.


def _pattern() -> tuple[np.ndarray, np.ndarray]:
    """(x, y) of the ring that finds a keypoint's direction, and (x, y, weight) of its patch's samples."""
    angles = np.arange(8) * np.pi / 4
    grid = np.mgrid[-3.5:4, -3.5:4].reshape(2, -1)
    disc = grid[:, np.hypot(*grid) <= 4.1]
    patch = np.vstack([disc * _PATCH_SPACING, np.exp(-(disc**2).sum(0) / (2 * _PATCH_SIGMA**2))])
    return (np.stack([np.cos(angles), np.sin(angles)]) * _RING_RADIUS).astype("f4"), patch.astype("f4", order="C")


_RING, _PATCH = _pattern()


def _detect(steps: ModuleType, frames: Tensor) -> Features:
    scale = 2 if min(frames.shape[2:]) >= _HALVE_FROM else 1
    level, points, descriptors = steps.shrink(frames, scale), list[Tensor](), []
    while not points or min(level.shape[1:]) >= _SMALLEST_LEVEL:
        cell = max(round(math.sqrt(level.shape[1] * level.shape[2] / _CELLS[bool(points)])), 4)
        coarser = steps.shrink(level[:, None], 2)
        places, found = steps.strongest_blobs(level, cell, _LEAST_RESPONSE)
        descriptors.append(steps.describe(coarser, (places + 0.5) / 2 - 0.5, found, _RING, _PATCH))
        points.append((places + 0.5) * scale - 0.5)
        level, scale = coarser, 2 * scale
    return Features(torch.cat(points, 1), torch.cat(descriptors, 1))


def detect(frames: Tensor) -> Features:
    count, _, height, width = frames.shape
    if not count or min(height, width) < _SMALLEST_FRAME:
        return Features(*(frames.new_zeros((count, 1, size), dtype=torch.float32) for size in (2, _PATCH.shape[1])))
    on_cuda = backend.uses_cuda(frames)
    steps, chunk = (blobs_torch, _CUDA_CHUNK // (height * width)) if on_cuda else (blobs_cpu, _CPU_CHUNK)
    parts = backend.in_chunks(
        lambda part: _detect(steps, frames[part].contiguous()), count, chunk, threaded=not on_cuda
    )
    return Features(*map(torch.cat, zip(*parts, strict=True)))
