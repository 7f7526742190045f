"""Normalising in Numba: one pass, where torch takes three."""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import kernel
from streamvid._kernels.simd import LANES


@kernel
def normalize(frames: Any, gains: Any, offsets: Any, out: Any) -> None:
    """`frames` and `out` are (N, C, pixels). A batch of floats is too large for the cache, so it is streamed."""
    count, channels, pixels = frames.shape
    first = np.intp(out.ctypes.data) // out.itemsize
    for plane in range(count * channels):
        gain, offset, at, end = gains[plane % channels], offsets[plane % channels], plane * pixels, (plane + 1) * pixels
        while at < end:
            some = min(LANES - (first + at) % LANES, end - at)  # To the end of the cache line.
            if some == LANES:
                for i in range(at, end - LANES + 1, LANES):
                    simd.stream(out, i, simd.load(frames, i) * gain + offset)
                some = (end - at) // LANES * LANES
            else:
                simd.store_some(out, at, simd.load_some(frames, at, some) * gain + offset, some)
            at += some
    simd.fence()
