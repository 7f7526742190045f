"""Normalising in Numba: one pass, where torch takes three."""

from typing import Any

from streamvid._kernels.jit import kernel


@kernel
def normalize(frames: Any, gains: Any, offsets: Any, out: Any) -> None:
    """`frames` and `out` are (N, C, pixels)."""
    for n in range(len(frames)):
        for channel in range(frames.shape[1]):
            plane, target, gain, offset = frames[n, channel], out[n, channel], gains[channel], offsets[channel]
            for i in range(len(plane)):
                target[i] = plane[i] * gain + offset
