"""The warp in Numba."""

from typing import Any

from streamvid import simd
from streamvid.jit import kernel
from streamvid.simd import LANES, clamp, if_less, minimum


@kernel
def warp(frames: Any, inverses: Any, out: Any, mask: Any, zeros: bool) -> None:
    """`inverses` map output pixels to source pixels. `mask` has one channel, or none if it is not wanted."""
    count, channels, source_height, source_width = frames.shape
    height, width = out.shape[2:]
    for n in range(count):
        m0, m1, m2, m3, m4, m5, m6, m7, m8 = inverses[n].ravel()
        for row in range(height):
            y = simd.splat(row)
            row_x, row_y, row_w = m1 * y + m2, m4 * y + m5, m7 * y + m8
            for left in range(0, width, LANES):
                x = simd.ramp() + left
                w = m6 * x + row_w
                scale = 1 / w
                from_x, from_y = (m0 * x + row_x) * scale, (m3 * x + row_y) * scale
                # The share of the four taps that lies inside the source.
                cover = clamp(minimum(from_x + 1, source_width - from_x), 0, 1)
                cover = if_less(0, w, cover * clamp(minimum(from_y + 1, source_height - from_y), 0, 1), 0)
                if mask.shape[1]:
                    simd.store_some(mask, (n * height + row) * width + left, if_less(0.999, cover, 1, 0), width - left)
                for plane in range(n * channels, (n + 1) * channels):
                    start = plane * source_height * source_width
                    value = simd.bilinear(frames, start, source_height, source_width, from_x, from_y)
                    simd.store_some(
                        out, (plane * height + row) * width + left, value * cover if zeros else value, width - left
                    )
