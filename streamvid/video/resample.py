"""The Numba kernels of `render`."""

from typing import Any

import numpy as np

from streamvid import simd
from streamvid.jit import helper, kernel
from streamvid.simd import LANES, load, store


@kernel
def triangle_taps(start: float, extent: float, count: int, length: int) -> tuple[Any, Any]:
    """A triangle filter from `length` pixels to `count` that cover start..start + extent.

    Returns each output's first input pixel and its weights. The triangle widens when shrinking, against aliasing.
    """
    step = extent / count
    radius = max(abs(step), 1.0)
    width = min(int(np.ceil(2 * radius)), length)
    firsts, weights = np.empty(count, np.int64), np.empty((count, width), np.float32)
    for i in range(count):
        centre = min(max(start + (i + 0.5) * step - 0.5, 0.0), length - 1.0)
        firsts[i] = min(max(int(np.floor(centre - radius)) + 1, 0), length - width)
        total = 0.0
        for tap in range(width):
            weights[i, tap] = max(1 - abs(firsts[i] + tap - centre) / radius, 0.0)
            total += weights[i, tap]
        for tap in range(width):
            weights[i, tap] /= total
    return firsts, weights


@helper
def _scale_columns(columns: Any, firsts: Any, weights: Any, taps: int, left: int, out: Any, to: int) -> None:
    for x in range(len(firsts)):
        value, at = simd.splat(0), (firsts[x] - left) * LANES
        for tap in range(taps):
            value += load(columns, at + tap * LANES) * weights[x, tap]
        store(out, to + x * LANES, value)


@helper
def _scale_band(plane: Any, stride: int, taps: Any, top: int, rows: Any, columns: Any, out: Any, to: int) -> None:
    """Scale 16 output rows of a plane into `out`, transposed: one vector for each output column.

    With rows as lanes, the horizontal filter reads whole vectors, like the vertical one.
    """
    x_firsts, x_weights, y_firsts, y_weights = taps
    left = min(x_firsts[0], x_firsts[-1])
    span = max(x_firsts[0], x_firsts[-1]) + x_weights.shape[1] - left
    pitch = simd.padded(span) + 3 * LANES
    for row in range(min(LANES, len(y_firsts) - top)):
        start = y_firsts[top + row] * stride + left
        for x in range(0, span, 4 * LANES):
            a = b = c = d = simd.splat(0)
            for tap in range(y_weights.shape[1]):
                at, weight = start + tap * stride + x, y_weights[top + row, tap]
                room = len(plane) - at
                if room >= 4 * LANES:
                    a += load(plane, at) * weight
                    b += load(plane, at + LANES) * weight
                    c += load(plane, at + 2 * LANES) * weight
                    d += load(plane, at + 3 * LANES) * weight
                else:
                    a += simd.load_some(plane, at, room) * weight
                    b += simd.load_some(plane, at + LANES, room - LANES) * weight
                    c += simd.load_some(plane, at + 2 * LANES, room - 2 * LANES) * weight
                    d += simd.load_some(plane, at + 3 * LANES, room - 3 * LANES) * weight
            for k, value in enumerate((a, b, c, d)):
                store(rows, row * pitch + x + k * LANES, value)
    for x in range(0, span, LANES):
        simd.transpose(rows, x, pitch, columns, x * LANES, LANES)
    # With so few taps, the loop over them would cost more than they do, unless its length is a constant.
    match x_weights.shape[1]:
        case 2:
            _scale_columns(columns, x_firsts, x_weights, 2, left, out, to)
        case 3:
            _scale_columns(columns, x_firsts, x_weights, 3, left, out, to)
        case 4:
            _scale_columns(columns, x_firsts, x_weights, 4, left, out, to)
        case count:
            _scale_columns(columns, x_firsts, x_weights, count, left, out, to)


@kernel
def work_memory(source_width: int, width: int) -> tuple[Any, Any, Any]:
    wide = (simd.padded(source_width) + 4 * LANES) * LANES
    return simd.scratch(wide), simd.scratch(wide), simd.scratch(3 * simd.padded(width) * LANES)


@kernel
def resample(planes: Any, strides: Any, luma_taps: Any, chroma_taps: Any, matrix: Any, work: Any, out: Any) -> None:
    _, height, width = out.shape
    rows, columns, band = work
    size = simd.padded(width) * LANES
    for top in range(0, height, LANES):
        for p in range(3):
            _scale_band(planes[p], strides[p], chroma_taps if p else luma_taps, top, rows, columns, band, p * size)
        for c in range(3):
            m0, m1, m2, m3 = matrix[c, 0], matrix[c, 1], matrix[c, 2], matrix[c, 3]
            for block in range(0, width, LANES):
                left = max(min(block, width - LANES), 0)  # The last block overlaps, to store whole vectors.
                for i in range(0, LANES * LANES, LANES):
                    at = left * LANES + i
                    store(
                        columns,
                        i,
                        load(band, at) * m0 + m3 + load(band, size + at) * m1 + load(band, 2 * size + at) * m2,
                    )
                simd.transpose(columns, 0, LANES, rows, 0, LANES)
                for row in range(min(LANES, height - top)):
                    at = (c * height + top + row) * width + left
                    simd.store_some(out, at, load(rows, row * LANES), width - left)


@kernel
def split_channels(packed: Any, start: int, row_step: int, mirror: bool, out: Any) -> None:
    _, height, width = out.shape
    for y in range(height):
        row = packed[start + y * row_step :]
        red, green, blue = out[0, y], out[1, y], out[2, y]
        if mirror:
            for x in range(width):
                to = np.uintp(width - 1 - x)
                red[to], green[to], blue[to] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        else:
            for x in range(width):
                red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
