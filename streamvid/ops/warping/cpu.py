"""The warp in Numba."""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, clamp, if_less, load, maximum, minimum

_SLACK = 1e-4  # Of a pixel, for rounding.
_WHOLE = 0.999  # The cover from which a pixel is inside.
_TILE_HEIGHT, _TILE_WIDTH = 16, 16 * LANES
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
    values = simd.reverse(values) if mirrored else values
    if room >= LANES:
        simd.store_finite(out, at, values)
    else:
        simd.store_some(out, at, values, room)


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
def _lanes(mirrored: bool) -> Any:
    """They run backwards in a mirrored frame, so that they run forwards in the source."""
    return simd.reverse(simd.ramp()) if mirrored else simd.ramp()


@helper
def _blend_packed(corners: Any, channel: int, dx: Any, dy: Any) -> Any:
    (a, b), (c, d) = corners
    a, b = simd.unpack_byte(a, channel), simd.unpack_byte(b, channel)
    c, d = simd.unpack_byte(c, channel), simd.unpack_byte(d, channel)
    top, bottom = a + (b - a) * dx, c + (d - c) * dx
    return top + (bottom - top) * dy


@helper
def _beyond_two(dx: Any, dy: Any) -> Any:
    """How far offsets lie outside 0 to 2."""
    return maximum(maximum(dx, dy) - 2, 0 - minimum(dx, dy))


@helper
def _source(inverse: Any, x: Any, row: int) -> Any:
    """Where some output pixels come from, and their w."""
    (m0, m1, m2), (m3, m4, m5), (m6, m7, m8) = inverse
    y = simd.splat(row)
    w = m6 * x + (m7 * y + m8)
    scale = 1 / w
    return (m0 * x + (m1 * y + m2)) * scale, (m3 * x + (m4 * y + m5)) * scale, w


@helper
def _cover(from_x: Any, from_y: Any, w: Any, height: int, width: int) -> Any:
    """The share of the four taps that lies inside the source."""
    across, down = minimum(from_x + 1, width - from_x), minimum(from_y + 1, height - from_y)
    return if_less(0, w, clamp(across, 0, 1) * clamp(down, 0, 1), 0)


@helper
def _inner_run(frame: Any, inverse: Any, row: int, left: int, stop: int, out: Any, mirrored: bool) -> int:
    """Warp a row from `left` on, for as long as 16 pixels lie inside and drift apart by less than a pixel.

    So it is in steadying a camera. Four or nine plain loads then cover all their taps. Returns where it stopped.
    """
    channels, source_height, source_width = frame.shape
    source_size, size = source_height * source_width, out.shape[1] * out.shape[2]
    while left < stop:
        from_x, from_y, w = _source(inverse, _lanes(mirrored) + left, row)
        drift = from_x - simd.ramp()
        x0, y0 = _least_whole(drift), _least_whole(from_y)
        dx, dy = drift - x0, from_y - y0
        if not (0 <= x0 <= source_width - LANES - 2 and 0 <= y0 <= source_height - 3):
            break
        at, to = int(y0) * source_width + int(x0), row * out.shape[2] + left
        if simd.all_less(maximum(maximum(dx, dy) - 1, 0 - minimum(minimum(dx, dy), w)), _SLACK):
            for plane in range(channels):
                value = _blend(frame, at + plane * source_size, source_width, dx, dy, False)
                _put(out, to + plane * size, value, LANES, mirrored)
        elif simd.all_less(maximum(_beyond_two(dx, dy), 0 - w), _SLACK):
            for plane in range(channels):
                value = _blend(frame, at + plane * source_size, source_width, dx, dy, True)
                _put(out, to + plane * size, value, LANES, mirrored)
        else:
            break
        left += LANES
    return left


@helper
def _any_block(frame: Any, inverse: Any, row: int, left: int, out: Any, mirrored: bool, zeros: bool) -> Any:
    """Warp any 16 pixels, and give their cover."""
    channels, source_height, source_width = frame.shape
    source_size, size, room = source_height * source_width, out.shape[1] * out.shape[2], out.shape[2] - left
    from_x, from_y, w = _source(inverse, _lanes(mirrored) + left, row)
    cover, to = _cover(from_x, from_y, w, source_height, source_width), row * out.shape[2] + left
    gain, x0, y0 = cover if zeros else simd.splat(1), _least_whole(from_x - simd.ramp()), _least_whole(from_y)
    # At the border too plain loads may do, since bytes from beyond a row's end weigh nothing.
    y0 = min(max(y0, 0.0), source_height - 3.0)
    dx = if_less(0, gain, clamp(from_x, 0, source_width - 1) - simd.ramp() - x0, 0)
    dy = if_less(0, gain, clamp(from_y, 0, source_height - 1) - y0, 0)
    is_safe = abs(x0) < source_width and 0 <= y0 * source_width + x0 <= source_size - 2 * source_width - LANES - 2
    if frame.itemsize == 1 and is_safe and simd.all_less(_beyond_two(dx, dy), _SLACK):
        at, wide = int(y0) * source_width + int(x0), not simd.all_less(maximum(dx, dy) - 1, _SLACK)
        for plane in range(channels):
            value = _blend(frame, at + plane * source_size, source_width, dx, dy, wide)
            _put(out, to + plane * size, value * gain, room, mirrored)
    else:
        is_black = frame.itemsize == 1 and simd.all_less(gain, _SLACK)
        for plane in range(channels):
            value = (
                gain
                if is_black
                else simd.bilinear(frame, plane * source_size, source_height, source_width, from_x, from_y)
            )
            _put(out, to + plane * size, value * gain, room, mirrored)
    return cover


@helper
def _warp_planes(frame: Any, inverse: Any, out: Any, mask: Any, zeros: bool) -> None:
    (_, height, width), mirrored = out.shape, inverse[0][0] < 0
    for row in range(height):
        left = 0
        while left < width:
            start, left = left, _inner_run(frame, inverse, row, left, width - LANES + 1, out, mirrored)
            if len(mask):
                mask[0, row, start:left] = 1
            if left < width:
                cover = _any_block(frame, inverse, row, left, out, mirrored, zeros)
                if len(mask):
                    _put(mask, row * width + left, if_less(_WHOLE, cover, 1, 0), width - left, mirrored)
                left += LANES


@helper
def _warp_packed(frame: Any, inverse: Any, packed: Any, out: Any, mask: Any, zeros: bool) -> None:
    """Three planes of bytes, by way of a word for each pixel, so that one gather serves all of them."""
    (_, source_height, source_width), (_, height, width) = frame.shape, out.shape
    source_size, size = source_height * source_width, height * width
    for block in range(0, source_size, LANES):
        at = min(block, source_size - LANES)
        red, green, blue = load(frame, at), load(frame, source_size + at), load(frame, 2 * source_size + at)
        simd.store(packed, at, simd.pack_bytes(red, green, blue))
    # In tiles, since a turned row crosses many rows of the source.
    across = -(-width // _TILE_WIDTH)
    for tile in range(-(-height // _TILE_HEIGHT) * across):
        top, start = tile // across * _TILE_HEIGHT, tile % across * _TILE_WIDTH
        for row in range(top, min(top + _TILE_HEIGHT, height)):
            for left in range(start, min(start + _TILE_WIDTH, width), LANES):
                from_x, from_y, w = _source(inverse, simd.ramp() + left, row)
                cover, to = _cover(from_x, from_y, w, source_height, source_width), row * width + left
                if len(mask):
                    _put(mask, to, if_less(_WHOLE, cover, 1, 0), width - left, False)
                gain = cover if zeros else simd.splat(1)
                if simd.all_less(gain, _SLACK):
                    for plane in range(3):
                        _put(out, to + plane * size, simd.splat(0), width - left, False)
                    continue
                from_x, from_y = clamp(from_x, 0, source_width - 1), clamp(from_y, 0, source_height - 1)
                x0, y0 = minimum(simd.floor(from_x), source_width - 2), minimum(simd.floor(from_y), source_height - 2)
                above = simd.gather_pairs(packed, 0, source_width, y0, x0)
                corners = above, simd.gather_pairs(packed, source_width, source_width, y0, x0)
                for plane in range(3):
                    value = _blend_packed(corners, plane, from_x - x0, from_y - y0)
                    _put(out, to + plane * size, value * gain, width - left, False)


@kernel
def warp(frames: Any, matrices: Any, out: Any, mask: Any, zeros: bool) -> None:
    """`matrices` map source pixels to output pixels. `mask` has one channel, or none if it is not wanted."""
    count, channels, source_height, source_width = frames.shape
    height, width, size = out.shape[2], out.shape[3], source_height * source_width
    # Packing repays its copy unless the output is far smaller.
    may_pack = frames.itemsize == 1 and channels == 3 and source_height > 1 and LANES <= size <= 8 * height * width
    packed = np.empty(0, np.float32)
    for n in range(count):
        inverse = _inverse(matrices[n], height, width)
        if may_pack and max(abs(abs(inverse[0][0]) - 1), abs(inverse[1][0])) > _STEADY:
            packed = packed if len(packed) else np.empty(size, np.float32)
            _warp_packed(frames[n], inverse, packed, out[n], mask[n], zeros)
        else:
            _warp_planes(frames[n], inverse, out[n], mask[n], zeros)
