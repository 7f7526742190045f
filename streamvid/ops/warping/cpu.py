"""The warp in Numba."""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import allocating_helper, helper, kernel
from streamvid._kernels.simd import LANES, clamp, if_less, load, maximum, minimum

_SLACK = 1e-4  # Of a pixel, for rounding.
_WHOLE = 0.999  # The cover from which a pixel is inside.
_STEADY = 0.01  # The drift from one pixel to the next up to which plain loads beat gathers.
_TILE_HEIGHT, _TILE_WIDTH = 32, 4 * LANES
_MAX_PACKED = 24 * _TILE_HEIGHT * _TILE_WIDTH  # Packing repays its copy unless a tile shrinks far more of the source.
_FAR = 1 << 30
_MAX_DEPTHS = 16  # The ratio of w within a box beyond which it is too near the horizon for its corners to be trusted.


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
def _any_block(frame: Any, inverse: Any, row: int, left: int, out: Any, mask: Any, mirrored: bool, zeros: bool) -> None:
    """Warp any 16 pixels."""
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
    if len(mask):
        _put(mask, to, if_less(_WHOLE, cover, 1, 0), room, mirrored)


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
                _any_block(frame, inverse, row, left, out, mask, mirrored, zeros)
                left += LANES


@helper
def _reach(m: Any, box: Any) -> Any:
    """The box of pixels around where a matrix takes a box, with room for rounding.

    A box is (top, left, bottom, right), and its ends are included.
    """
    top, left, bottom, right = box
    first_w = m[2][0] * left + m[2][1] * top + m[2][2]
    y0, x0, y1, x1 = np.inf, np.inf, -np.inf, -np.inf
    for x, y in (left, top), (right, top), (left, bottom), (right, bottom):
        w = m[2][0] * x + m[2][1] * y + m[2][2]
        to_x, to_y = (m[0][0] * x + m[0][1] * y + m[0][2]) / w, (m[1][0] * x + m[1][1] * y + m[1][2]) / w
        if not (1 / _MAX_DEPTHS < w / first_w < _MAX_DEPTHS and abs(to_x) + abs(to_y) < _FAR):
            return -_FAR, -_FAR, _FAR, _FAR
        y0, x0, y1, x1 = min(y0, to_y), min(x0, to_x), max(y1, to_y), max(x1, to_x)
    return int(np.floor(y0 - 0.5)), int(np.floor(x0 - 0.5)), int(np.ceil(y1 + 0.5)), int(np.ceil(x1 + 0.5))


@helper
def _nearest_inside(box: Any, height: int, width: int) -> Any:
    """The pixels of a frame that are nearest to a box, and at least 16 in a row."""
    top, bottom = min(max(box[0], 0), height - 1), min(max(box[2], 0), height - 1)
    left = min(max(box[1], 0), width - LANES)
    return top, left, bottom, min(max(box[3], left + LANES - 1), width - 1)


@helper
def _pack(frame: Any, box: Any, packed: Any) -> None:
    """Copy a box of three planes into a word for each pixel, so that one gather serves all of them."""
    (_, height, width), (top, left, bottom, right) = frame.shape, box
    size, columns = height * width, right + 1 - left
    for row in range(top, bottom + 1):
        for block in range(0, columns, LANES):
            column = min(block, columns - LANES)
            at = row * width + left + column
            red, green, blue = load(frame, at), load(frame, size + at), load(frame, 2 * size + at)
            simd.store(packed, (row - top) * columns + column, simd.pack_bytes(red, green, blue))


@helper
def _note_taps(taps: Any, at: int, box: Any, from_x: Any, from_y: Any, gain: Any) -> None:
    """Where 16 pixels lie in a packed box. A tap beyond its last row or column weighs nothing."""
    top, left, bottom, right = box
    x, y = clamp(from_x, left, right) - left, clamp(from_y, top, bottom) - top
    simd.store_offsets(taps, at, simd.floor(y) * (right + 1 - left) + simd.floor(x))
    simd.store(taps, at + LANES, x - simd.floor(x))
    simd.store(taps, at + 2 * LANES, y - simd.floor(y))
    simd.store(taps, at + 3 * LANES, gain)


@helper
def _blend_packed(corners: Any, channel: int, dx: Any, dy: Any) -> Any:
    (a, b), (c, d) = corners
    a, b = simd.unpack_byte(a, channel), simd.unpack_byte(b, channel)
    c, d = simd.unpack_byte(c, channel), simd.unpack_byte(d, channel)
    top, bottom = a + (b - a) * dx, c + (d - c) * dx
    return top + (bottom - top) * dy


@helper
def _blend_taps(taps: Any, at: int, packed: Any, columns: int, out: Any, to: int, room: int) -> None:
    corners = simd.gather_pairs_at(packed, 0, taps, at), simd.gather_pairs_at(packed, columns, taps, at)
    dx, dy, gain = load(taps, at + LANES), load(taps, at + 2 * LANES), load(taps, at + 3 * LANES)
    red, green = _blend_packed(corners, 0, dx, dy) * gain, _blend_packed(corners, 1, dx, dy) * gain
    blue, size = _blend_packed(corners, 2, dx, dy) * gain, out.shape[1] * out.shape[2]
    if room >= LANES:  # Asking once for the three is quicker than `_put`.
        simd.store_finite(out, to, red)
        simd.store_finite(out, to + size, green)
        simd.store_finite(out, to + 2 * size, blue)
    else:
        for plane, values in enumerate((red, green, blue)):
            simd.store_some(out, to + plane * size, values, room)


@helper
def _warp_tile(frame: Any, inverse: Any, tile: Any, packed: Any, taps: Any, out: Any, mask: Any, zeros: bool) -> None:
    """Warp a box of three planes of bytes, from a copy of its source that stays in the cache. Black is left out."""
    (_, source_height, source_width), width, (top, left, bottom, right) = frame.shape, out.shape[2], tile
    reach = _reach(inverse, (top, left, bottom, left + simd.padded(right + 1 - left) - 1))
    if zeros and (min(reach[2], reach[3]) < 0 or reach[0] >= source_height or reach[1] >= source_width):
        return
    box = _nearest_inside(reach, source_height, source_width)
    rows, columns = box[2] + 1 - box[0], box[3] + 1 - box[1]
    if (rows + 1) * columns >= len(packed):
        for row in range(top, bottom + 1):
            for column in range(left, right + 1, LANES):
                _any_block(frame, inverse, row, column, out, mask, False, zeros)
        return
    _pack(frame, box, packed)
    is_inside = box == reach and inverse[2][0] * left + inverse[2][1] * top + inverse[2][2] > 0
    # Two short loops, since a processor cannot overlap the turns of one long one.
    for row in range(top, bottom + 1):
        start, stop = right + 1, left
        for column in range(left, right + 1, LANES):
            from_x, from_y, w = _source(inverse, simd.ramp() + column, row)
            cover = simd.splat(1) if is_inside else _cover(from_x, from_y, w, source_height, source_width)
            if len(mask):
                _put(mask, row * width + column, if_less(_WHOLE, cover, 1, 0), width - column, False)
            _note_taps(taps, 4 * (column - left), box, from_x, from_y, cover if zeros else simd.splat(1))
            if is_inside or not zeros or not simd.all_less(cover, _SLACK):
                start, stop = min(start, column), column + 1
        for column in range(start, stop, LANES):
            _blend_taps(taps, 4 * (column - left), packed, columns, out, row * width + column, width - column)


@allocating_helper
def _warp_tiles(frame: Any, matrix: Any, inverse: Any, out: Any, mask: Any, zeros: bool) -> None:
    (_, source_height, source_width), (_, height, width) = frame.shape, out.shape
    packed, taps = np.empty(_MAX_PACKED, np.float32), simd.scratch(4 * _TILE_WIDTH)
    top, left, bottom, right = 0, 0, height - 1, width - 1
    if zeros:
        out.fill(0)
        mask.fill(0)
        top, left, bottom, right = _nearest_inside(_reach(matrix, (-1, -1, source_height, source_width)), height, width)
    for y in range(top, bottom + 1, _TILE_HEIGHT):
        for x in range(left, right + 1, _TILE_WIDTH):
            tile = y, x, min(y + _TILE_HEIGHT - 1, bottom), min(x + _TILE_WIDTH - 1, right)
            _warp_tile(frame, inverse, tile, packed, taps, out, mask, zeros)


@kernel
def warp(frames: Any, matrices: Any, out: Any, mask: Any, zeros: bool) -> None:
    """`matrices` map source pixels to output pixels. `mask` has one channel, or none if it is not wanted."""
    count, channels, height, width = out.shape
    may_pack = frames.itemsize == 1 and channels == 3 and min(frames.shape[3], width) >= LANES
    for n in range(count):
        inverse = _inverse(matrices[n], height, width)
        if may_pack and max(abs(abs(inverse[0][0]) - 1), abs(inverse[1][0])) > _STEADY:
            _warp_tiles(frames[n], matrices[n], inverse, out[n], mask[n], zeros)
        else:
            _warp_planes(frames[n], inverse, out[n], mask[n], zeros)
