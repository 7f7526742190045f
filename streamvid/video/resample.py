"""The Numba kernels of `render`. They take a frame's planes by address, since wrapping them costs as much as a call."""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, load, store

_CACHE_LINE = 64


@helper
def _fill_triangle(start: float, step: float, length: int, firsts: Any, weights: Any, count: int) -> int:
    """One filter, whose triangle widens when shrinking, against aliasing. Returns its number of taps."""
    radius = max(abs(step), 1.0)
    taps = 1 if abs(step) == 1 and start % 1 == 0 else min(int(np.ceil(2 * radius)), length)
    for i in range(len(firsts)):
        centre = min(max(start + (min(i, count - 1) + 0.5) * step - 0.5, 0.0), length - 1.0)
        firsts[i] = min(max(int(np.floor(centre - radius)) + 1, 0), length - taps)
        total = 0.0
        for tap in range(taps):
            weights[i, tap] = max(1 - abs(firsts[i] + tap - centre) / radius, 0.0)
            total += weights[i, tap]
        for tap in range(taps):
            weights[i, tap] /= total
    return taps


@kernel
def triangle_filters(axes: Any) -> tuple[Any, Any, Any]:
    """Filters for axes of (start, extent, count, length): from `length` pixels to `count` that cover the extent.

    Returns each axis's (taps, length), each output's first input pixel, and its weights. The last output repeats up
    to whole vectors, and weights of 0 follow the taps up to an even number.
    """
    outputs = pairs = 1
    for _, extent, count, length in axes:
        outputs = max(outputs, simd.padded(count))
        pairs = max(pairs, int(np.ceil(min(abs(extent / count), length))))
    sizes, firsts = np.empty((len(axes), 2), np.int64), np.empty((len(axes), outputs), np.int64)
    weights = np.zeros((len(axes), outputs, 2 * pairs), np.float32)
    for n, (start, extent, count, length) in enumerate(axes):
        sizes[n, 0], sizes[n, 1] = _fill_triangle(start, extent / count, length, firsts[n], weights[n], count), length
    return sizes, firsts, weights


@helper
def _blend_rows(
    plane: Any, at: int, stride: int, span: int, weights: Any, first: int, taps: int, out: Any, to: int
) -> None:
    """Write the weighted sum of `taps` rows, of `span` pixels from `at` on. The last vector overlaps the one before."""
    for block in range(0, span, LANES):
        x, value = min(block, span - LANES), simd.splat(-0.0)
        for tap in range(taps):
            value += load(plane, at + tap * stride + x) * simd.element(weights, first + tap)
        store(out, to + block, value)


@helper
def _band(plane: Any, stride: int, filters: Any, axis: int, top: int, work: Any, to: int) -> None:
    """Scale 16 output rows of a plane vertically, and write them transposed: one vector for each input column.

    With rows as lanes, the horizontal filter reads whole vectors too. `axis` and the next are the plane's filters
    along x and y. The start of `work` is used up, and column x goes to `to + x * LANES`.
    """
    sizes, firsts, weights = filters
    width, taps = sizes[axis, 1], sizes[axis + 1, 0]
    left = max(min(firsts[axis, 0], firsts[axis, -1], width - LANES), 0)
    span = max(max(firsts[axis, 0], firsts[axis, -1]) + sizes[axis, 0] - left, LANES)
    pitch = simd.padded(span)
    for row in range(LANES):
        at = firsts[axis + 1, top + row] * stride + left
        first = ((axis + 1) * weights.shape[1] + top + row) * weights.shape[2]
        if width < LANES:
            value = simd.splat(0)
            for tap in range(taps):
                value += simd.load_some(plane, at + tap * stride, width) * simd.element(weights, first + tap)
            store(work, row * pitch, value)
        # With so few taps, the loop over them would cost more than they do, unless its length is a constant.
        elif taps == 1:
            _blend_rows(plane, at, stride, span, weights, first, 1, work, row * pitch)
        elif taps == 2:
            _blend_rows(plane, at, stride, span, weights, first, 2, work, row * pitch)
        elif taps == 3:
            _blend_rows(plane, at, stride, span, weights, first, 3, work, row * pitch)
        elif taps == 4:
            _blend_rows(plane, at, stride, span, weights, first, 4, work, row * pitch)
        else:
            _blend_rows(plane, at, stride, span, weights, first, taps, work, row * pitch)
    for block in range(0, span, LANES):
        simd.transpose(work, block, pitch, work, to + (left + min(block, span - LANES)) * LANES, LANES)


@helper
def _two_taps(work: Any, at: int, weights: Any, first: int) -> Any:
    return load(work, at) * simd.element(weights, first) + load(work, at + LANES) * simd.element(weights, first + 1)


@kernel
def work_memory(source_width: int) -> Any:
    return simd.scratch(4 * (simd.padded(source_width) + LANES) * LANES)


@kernel
def resample(planes: Any, sizes: Any, firsts: Any, weights: Any, matrix: Any, work: Any, out: Any) -> None:
    """Fill `out` (3, H, W), at least 16 wide, from three planes of (address, stride) and four `triangle_filters`."""
    _, height, width = out.shape
    part = (simd.padded(sizes[0, 1]) + LANES) * LANES
    luma_taps, chroma_taps, row_taps, chroma = sizes[0, 0], sizes[2, 0], weights.shape[2], 2 * firsts.shape[1]
    red = matrix[0, 0], matrix[0, 1], matrix[0, 2], matrix[0, 3] + np.float32(0.5)
    green = matrix[1, 0], matrix[1, 1], matrix[1, 2], matrix[1, 3] + np.float32(0.5)
    blue = matrix[2, 0], matrix[2, 1], matrix[2, 2], matrix[2, 3] + np.float32(0.5)
    for top in range(0, height, LANES):
        rows = min(LANES, height - top)
        for p in range(3):
            for at in range(0, rows * width, _CACHE_LINE):  # A batch is too large for the cache.
                simd.prefetch(out, (p * height + top) * width + at)
            plane = simd.bytes_at(planes[2 * p])
            _band(plane, planes[2 * p + 1], (sizes, firsts, weights), 2 if p else 0, top, work, (p + 1) * part)
        for block in range(0, width, LANES):
            left = min(block, width - LANES)  # The last block overlaps, to store whole vectors.
            for x in range(left, left + LANES):
                at, first = part + simd.element(firsts, x) * LANES, x * row_taps
                y, tap = _two_taps(work, at, weights, first), 2
                while tap < luma_taps:
                    y, tap = y + _two_taps(work, at + tap * LANES, weights, first + tap), tap + 2
                at, first = 2 * part + simd.element(firsts, chroma + x) * LANES, (chroma + x) * row_taps
                u, v, tap = _two_taps(work, at, weights, first), _two_taps(work, at + part, weights, first), 2
                while tap < chroma_taps:
                    u += _two_taps(work, at + tap * LANES, weights, first + tap)
                    v += _two_taps(work, at + part + tap * LANES, weights, first + tap)
                    tap += 2
                # One transpose then serves all three channels.
                pixels = simd.pack_bytes(
                    red[3] + y * red[0] + u * red[1] + v * red[2],
                    green[3] + y * green[0] + u * green[1] + v * green[2],
                    blue[3] + y * blue[0] + u * blue[1] + v * blue[2],
                )
                store(work, (x - left) * LANES, pixels)
            simd.transpose(work, 0, LANES, work, 0, LANES)
            for row in range(rows):
                simd.store_packed(out, (top + row) * width + left, height * width, load(work, row * LANES))


@kernel
def split_channels(address: int, row_step: int, mirror: bool, out: Any) -> None:
    """Fill `out` (3, H, W) from rows of interleaved RGB."""
    _, height, width = out.shape
    for y in range(height):
        row = simd.bytes_at(address + y * row_step)
        red, green, blue = out[0, y], out[1, y], out[2, y]
        if mirror:
            for x in range(width):
                to = np.uintp(width - 1 - x)
                red[to], green[to], blue[to] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        else:
            for x in range(width):
                red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
