"""The warp in Numba."""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, clamp, if_less, load, maximum, minimum

_SLACK = 1e-4  # Of a pixel, for rounding.
_STEADY = 0.08  # The drift from one pixel to the next up to which most runs of 16 need no gather.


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


@helper
def _inverse(matrix: Any, height: int, width: int) -> Any:
    """What the driver works out for CUDA, in nine numbers."""
    a, b, c = np.float64(matrix[0, 0]), np.float64(matrix[0, 1]), np.float64(matrix[0, 2])
    d, e, f = np.float64(matrix[1, 0]), np.float64(matrix[1, 1]), np.float64(matrix[1, 2])
    g, h, i = np.float64(matrix[2, 0]), np.float64(matrix[2, 1]), np.float64(matrix[2, 2])
    w, single = (d * h - e * g) * (width - 1) / 2 + (b * g - a * h) * (height - 1) / 2 + (a * e - b * d), np.float32
    return (
        (single((e * i - f * h) / w), single((c * h - b * i) / w), single((b * f - c * e) / w)),
        (single((f * g - d * i) / w), single((a * i - c * g) / w), single((c * d - a * f) / w)),
        (single((d * h - e * g) / w), single((b * g - a * h) / w), single((a * e - b * d) / w)),
    )


@helper
def _interleave(frames: Any, first: int, size: int, packed: Any) -> None:
    """Put the three planes from `first` on into a word for each pixel."""
    for block in range(0, size, LANES):
        at = min(block, size - LANES)
        red, green, blue = load(frames, first + at), load(frames, first + size + at), load(frames, first + 2 * size + at)
        simd.store(packed, at, simd.pack_bytes(red, green, blue))


@helper
def _blend_packed(corners: Any, channel: int, dx: Any, dy: Any) -> Any:
    (a, b), (c, d) = corners
    a, b = simd.unpack_byte(a, channel), simd.unpack_byte(b, channel)
    c, d = simd.unpack_byte(c, channel), simd.unpack_byte(d, channel)
    top, bottom = a + (b - a) * dx, c + (d - c) * dx
    return top + (bottom - top) * dy


@helper
def _within_two(dx: Any, dy: Any) -> Any:
    """Below _SLACK in the lanes whose offsets lie from 0 to 2."""
    return maximum(maximum(dx, dy) - 2, 0 - minimum(dx, dy))


@helper
def _warp_frame(frames: Any, n: int, inverse: Any, packed: Any, out: Any, mask: Any, zeros: bool) -> None:
    """Where 16 pixels drift apart by less than a pixel, four or nine plain loads cover all their taps.

    So it is in steadying a camera. Elsewhere taps are gathered: from `packed` if it has the frame, or plane by plane.
    """
    _, channels, source_height, source_width = frames.shape
    _, _, height, width = out.shape
    (m0, m1, m2), (m3, m4, m5), (m6, m7, m8) = inverse
    source_size, size, mirrored = source_height * source_width, height * width, m0 < 0
    first, last_safe = n * channels * source_size, source_size - 2 * source_width - LANES - 2
    lanes = simd.reverse(simd.ramp()) if mirrored else simd.ramp()  # So that they run forwards in the source.
    for row in range(height):
        y = simd.splat(row)
        row_x, row_y, row_w = m1 * y + m2, m4 * y + m5, m7 * y + m8
        for left in range(0, width, LANES):
            x, to, room = lanes + left, n * channels * size + row * width + left, width - left
            w = m6 * x + row_w
            scale = 1 / w
            from_x, from_y = (m0 * x + row_x) * scale, (m3 * x + row_y) * scale
            cover, x0, y0, dx, dy, is_near = simd.splat(1), 0.0, 0.0, x, y, False
            if not len(packed):
                drift = from_x - simd.ramp()
                x0, y0 = _least_whole(drift), _least_whole(from_y)
                dx, dy = drift - x0, from_y - y0
                is_inside = 0 <= x0 <= source_width - LANES - 2 and 0 <= y0 <= source_height - 3
                is_near = is_inside and simd.all_less(maximum(_within_two(dx, dy), 0 - w), _SLACK)
            if not is_near:
                # The share of the four taps that lies inside the source.
                cover = clamp(minimum(from_x + 1, source_width - from_x), 0, 1)
                cover = if_less(0, w, cover * clamp(minimum(from_y + 1, source_height - from_y), 0, 1), 0)
                from_x, from_y = clamp(from_x, 0, source_width - 1), clamp(from_y, 0, source_height - 1)
                # At the border, bytes from beyond a row's end do no harm, since they weigh nothing.
                if frames.itemsize == 1 and not len(packed) and -LANES <= x0 < source_width and abs(y0) < 1e6:
                    y0 = min(max(y0, 0.0), source_height - 3.0)
                    dx, dy = from_x - simd.ramp() - x0, from_y - y0
                    if zeros:
                        dx, dy = if_less(0, cover, dx, 0), if_less(0, cover, dy, 0)
                    is_safe = 0 <= int(y0) * source_width + int(x0) <= last_safe
                    is_near = is_safe and simd.all_less(_within_two(dx, dy), _SLACK)
            if mask.shape[1]:
                _put(mask, n * size + row * width + left, if_less(0.999, cover, 1, 0), room, mirrored)
            gain = cover if zeros else simd.splat(1)
            if is_near:
                at, wide = first + int(y0) * source_width + int(x0), not simd.all_less(maximum(dx, dy), 1)
                for plane in range(channels):
                    value = _blend(frames, at + plane * source_size, source_width, dx, dy, wide)
                    _put(out, to + plane * size, value * gain, room, mirrored)
            elif frames.itemsize == 1 and simd.all_less(gain, 1e-9):
                for plane in range(channels):
                    _put(out, to + plane * size, simd.splat(0), room, False)
            elif len(packed):
                column = minimum(simd.floor(from_x), source_width - 2)
                line = minimum(simd.floor(from_y), source_height - 2)
                above = simd.gather_pairs(packed, 0, source_width, line, column)
                corners = above, simd.gather_pairs(packed, source_width, source_width, line, column)
                for plane in range(3):
                    value = _blend_packed(corners, plane, from_x - column, from_y - line)
                    _put(out, to + plane * size, value * gain, room, mirrored)
            else:
                for plane in range(channels):
                    at = first + plane * source_size
                    value = simd.bilinear(frames, at, source_height, source_width, from_x, from_y)
                    _put(out, to + plane * size, value * gain, room, mirrored)


@kernel
def warp(frames: Any, matrices: Any, out: Any, mask: Any, zeros: bool) -> None:
    """`matrices` map source pixels to output pixels. `mask` has one channel, or none if it is not wanted."""
    count, channels, source_height, source_width = frames.shape
    height, width, size = out.shape[2], out.shape[3], source_height * source_width
    # Interleaved, one gather serves three planes. That repays the copy unless the output is far smaller.
    may_pack = frames.itemsize == 1 and channels == 3 and source_height > 1 and LANES <= size <= 8 * height * width
    packed = np.empty(0, np.float32)
    for n in range(count):
        inverse = _inverse(matrices[n], height, width)
        is_packed = may_pack and max(abs(abs(inverse[0][0]) - 1), abs(inverse[1][0])) > _STEADY
        if is_packed:
            packed = packed if len(packed) else np.empty(size, np.float32)
            _interleave(frames, n * 3 * size, size, packed)
        _warp_frame(frames, n, inverse, packed[: size * is_packed], out, mask, zeros)
