"""TV-L1's steps on the CPU. Images and flows are contiguous float32 (N, 2, H, W), and exposures (N, 3).

Between the steps they are NumPy arrays, which cost less than tensors to make and to pass.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from streamvid.ops.flow import cpu_coarse, cpu_pyramid, cpu_solver
from streamvid.ops.flow.rules import Calm, Choice, Level, Search

Array = NDArray[np.float32]


def grey_pairs(first: Tensor, second: Tensor) -> Array:
    """The grey levels of two uint8 (N, 1 or 3, H, W) tensors, as two channels."""
    count, _, height, width = first.shape
    pairs = np.empty((count, 2, height, width), np.float32)
    for slot, frames in enumerate((first, second)):
        cpu_pyramid.grey(frames.numpy(), pairs, slot)
    return pairs


def halve(pairs: Array) -> Array:
    """Every second pixel, under the filter (1, 3, 3, 1) / 8. Odd sides round up."""
    count, _, height, width = pairs.shape
    out = np.empty((count, 2, (height + 1) // 2, (width + 1) // 2), np.float32)
    cpu_pyramid.halve(pairs, out)
    return out


def double(flow: Array, height: int, width: int, into: Tensor | None) -> Array:
    """The flow on the next finer level, by bilinear resampling."""
    out = np.empty((len(flow), 2, height, width), np.float32) if into is None else into.numpy()
    cpu_pyramid.double(flow, out)
    return out


def start(pairs: Array, search: Search) -> tuple[Array, Array]:
    """Each pair's best shift as a flow, and an exposure that changes nothing."""
    flow, exposure = np.empty_like(pairs), np.empty((len(pairs), 3), np.float32)
    cpu_coarse.start(pairs, flow, exposure, *search)
    return flow, exposure


def refine(pairs: Array, flow: Array, exposure: Array, level: Level) -> Array:
    """Improve `flow` on one level, and `exposure` in place."""
    cpu_solver.refine(pairs, flow, exposure, *level)
    return flow


def choose(pairs: Array, flow: Array, exposure: Array, rival: Array, rule: Choice) -> None:
    """Put the rival in the place of each pair's flow that it beats."""
    cpu_coarse.choose(pairs, flow, exposure, rival, *rule)


def calm(pairs: Array, flow: Array, exposure: Array, rule: Calm) -> None:
    """Shrink the flow in place where the pictures are flat."""
    cpu_coarse.calm(pairs, flow, exposure, *rule)


def finish(flow: Array, out: Tensor) -> None:
    """Put the flow into `out`, unless it lies there."""
    if flow.flags.owndata:
        out.numpy()[:] = flow
