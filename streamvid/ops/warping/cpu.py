"""The warp in Numba."""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, clamp, if_less, load, maximum, minimum


@helper
def _least_whole(values: Any) -> Any:
    """Along a row, coordinates rise or fall steadily, so the least is at one end."""
    return np.floor(min(simd.lane(values, 0), simd.lane(values, LANES - 1)))


@helper
def _blend_row(frames: Any, at: int, dx: Any, wide: bool) -> Any:
    a, b = load(frames, at), load(frames, at + 1)
    if wide:
        return a + (b - a) * minimum(dx, 1) + (load(frames, at + 2) - b) * maximum(dx - 1, 0)
    return a + (b - a) * dx


@helper
def _blend(frames: Any, at: int, stride: int, dx: Any, dy: Any, wide: bool) -> Any:
    """Interpolate at offsets of 0 to 1 from 16 pixels in a row or, if `wide`, of 0 to 2."""
    a, b = _blend_row(frames, at, dx, wide), _blend_row(frames, at + stride, dx, wide)
    if wide:
        return a + (b - a) * minimum(dy, 1) + (_blend_row(frames, at + 2 * stride, dx, wide) - b) * maximum(dy - 1, 0)
    return a + (b - a) * dy


@helper
def _put(out: Any, at: int, values: Any, room: int, mirrored: bool) -> None:
    simd.store_some(out, at, simd.reverse(values) if mirrored else values, room)


@kernel
def warp(frames: Any, inverses: Any, out: Any, mask: Any, zeros: bool) -> None:
    """`inverses` map output pixels to source pixels. `mask` has one channel, or none if it is not wanted.

    Steadying a camera moves neighbouring pixels almost alike. Where 16 of them drift apart by less than a pixel,
    four or nine plain loads cover all their taps, and no gather is needed.
    """
    count, channels, source_height, source_width = frames.shape
    height, width = out.shape[2:]
    for n in range(count):
        m0, m1, m2, m3, m4, m5, m6, m7, m8 = inverses[n].ravel()
        mirrored = m0 < 0  # Lanes then run backwards, so that they run forwards in the source.
        lanes = simd.reverse(simd.ramp()) if mirrored else simd.ramp()
        for row in range(height):
            y = simd.splat(row)
            row_x, row_y, row_w = m1 * y + m2, m4 * y + m5, m7 * y + m8
            for left in range(0, width, LANES):
                x = lanes + left
                w = m6 * x + row_w
                scale = 1 / w
                from_x, from_y = (m0 * x + row_x) * scale, (m3 * x + row_y) * scale
                drift = from_x - simd.ramp()
                x0, y0 = _least_whole(drift), _least_whole(from_y)
                dx, dy = drift - x0, from_y - y0
                inside = 0 <= x0 <= source_width - LANES - 2 and 0 <= y0 <= source_height - 3
                if inside and simd.all_less(maximum(maximum(dx, dy) - 2, 0 - minimum(minimum(dx, dy), w)), 1e-4):
                    cover, wide = simd.splat(1), not simd.all_less(maximum(dx, dy), 1)
                    for plane in range(n * channels, (n + 1) * channels):
                        at = (plane * source_height + int(y0)) * source_width + int(x0)
                        value = _blend(frames, at, source_width, dx, dy, wide)
                        _put(out, (plane * height + row) * width + left, value, width - left, mirrored)
                else:
                    # The share of the four taps that lies inside the source.
                    cover = clamp(minimum(from_x + 1, source_width - from_x), 0, 1)
                    cover = if_less(0, w, cover * clamp(minimum(from_y + 1, source_height - from_y), 0, 1), 0)
                    for plane in range(n * channels, (n + 1) * channels):
                        at = plane * source_height * source_width
                        value = simd.bilinear(frames, at, source_height, source_width, from_x, from_y)
                        _put(
                            out,
                            (plane * height + row) * width + left,
                            value * cover if zeros else value,
                            width - left,
                            mirrored,
                        )
                if mask.shape[1]:
                    _put(mask, (n * height + row) * width + left, if_less(0.999, cover, 1, 0), width - left, mirrored)
