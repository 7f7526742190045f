"""The Numba kernel that refines the flow on one level.

Each warp is one pass down the picture. Warping, filtering, linearising, every iteration and the median follow one
another a few rows apart, so that a row is fetched from memory once, however large the frame is.
"""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, clamp, deal, if_less, load, load_some, maximum, minimum, store, store_some
from streamvid.ops.flow.cpu_coarse import fit_exposure, matched, seen
from streamvid.ops.flow.cpu_pyramid import repeat_ends

# The solver's state holds these vectors, dealt, for each 16 pixels. The dual variables are multiplied by theta.
_U, _V, _PUX, _PUY, _PVX, _PVY, _GX, _GY, _RHO, _WEIGHT = range(0, 10 * LANES, LANES)
_PLANES = 10
_NEXT = _PLANES * LANES
# `lines` holds rows of the blend of both pictures, each followed by a row of their residual: a ring of them as
# warped, a ring of them less their local means, and the sums down the columns of the box.
_RING = 16
_WARPED, _FILTERED, _SUMS = 0, _RING, 2 * _RING
_TAPS = 2  # Of the derivative, each way.
# Iterations run on a tile of this size, which fits the first cache. Each moves it one row up and one vector left.
_TILE_ROWS, _TILE_COLUMNS = 4, 128


@helper
def _pitch(width: int) -> int:
    return simd.padded(width) + 2 * LANES


@helper
def _line(ring: int, y: int, height: int, width: int) -> int:
    """Where the blend of row y starts, with the border repeated."""
    return 2 * (ring + (min(max(y, 0), height - 1) & (_RING - 1))) * _pitch(width) + LANES


@helper
def _warp_row(pairs: Any, flow: Any, exposure: Any, n: int, y: int, lines: Any, ring: int) -> None:
    height, width = pairs.shape[2:]
    row, pitch = _line(ring, y, height, width), _pitch(width)
    first_gain, second_gain, offset = exposure[n, 0], exposure[n, 1], exposure[n, 2]
    for x in range(0, width, LANES):
        a, b, inside = matched(pairs, flow, n, x, y)
        store(lines, row + x, a * first_gain + b * second_gain)
        store(lines, row + pitch + x, (b * second_gain - a * first_gain - offset) * inside)
    repeat_ends(lines, row, width)
    repeat_ends(lines, row + pitch, width)


@helper
def _filter_row(lines: Any, y: int, height: int, width: int, radius: int) -> None:
    """Take the local means out of row y. It is called for each y in turn, from -radius on."""
    pitch, sums = _pitch(width), _line(_SUMS, 0, height, width)
    enters, leaves = _line(_WARPED, y + radius, height, width), _line(_WARPED, y - radius - 1, height, width)
    for x in range(-LANES, 2 * pitch - LANES, LANES):
        if y == -radius:
            store(lines, sums + x, load(lines, enters + x) * (2 * radius + 1))
        else:
            store(lines, sums + x, load(lines, sums + x) + (load(lines, enters + x) - load(lines, leaves + x)))
    if y < 0:
        return
    source, target = _line(_WARPED, y, height, width), _line(_FILTERED, y, height, width)
    share = simd.splat(1 / (2 * radius + 1) ** 2)
    for x in range(0, width, LANES):
        blend, residual = load(lines, sums + x), load(lines, sums + pitch + x)
        for k in range(1, radius + 1):
            blend += load(lines, sums + x - k) + load(lines, sums + x + k)
            residual += load(lines, sums + pitch + x - k) + load(lines, sums + pitch + x + k)
        store(lines, target + x, load(lines, source + x) - blend * share)
        store(lines, target + pitch + x, load(lines, source + pitch + x) - residual * share)
    repeat_ends(lines, target, width)


@helper
def _derivative(lines: Any, far_back: int, back: int, on: int, far_on: int) -> Any:
    """Of half the blend."""
    return (load(lines, on) - load(lines, back)) * (8 / 24) - (load(lines, far_on) - load(lines, far_back)) * (1 / 24)


@helper
def _linearise_row(flow: Any, n: int, y: int, lines: Any, state: Any, row: int) -> None:
    height, width = flow.shape[2:]
    here, pitch = _line(_FILTERED, y, height, width), _pitch(width)
    a, b = _line(_FILTERED, y - 2, height, width), _line(_FILTERED, y - 1, height, width)
    c, d = _line(_FILTERED, y + 1, height, width), _line(_FILTERED, y + 2, height, width)
    for x in range(0, width, LANES):
        at, source = row + x * _PLANES, (2 * n * height + y) * width + x
        u, v = load_some(flow, source, width - x), load_some(flow, source + height * width, width - x)
        inside = seen(u, v, x, y, height, width)
        gx = _derivative(lines, here + x - 2, here + x - 1, here + x + 1, here + x + 2) * inside
        gy = _derivative(lines, a + x, b + x, c + x, d + x) * inside
        u, v, gx, gy = deal(u), deal(v), deal(gx), deal(gy)
        store(state, at + _U, u)
        store(state, at + _V, v)
        store(state, at + _GX, gx)
        store(state, at + _GY, gy)
        store(state, at + _RHO, deal(load(lines, here + pitch + x)) - gx * u - gy * v)
        store(state, at + _WEIGHT, -1 / (gx * gx + gy * gy + 1))
        for plane in range(_PUX, _GX, LANES):
            store(state, at + plane, simd.splat(0))


@helper
def _update_duals(state: Any, at: int, down: int, flow: int, dual: int, edge: Any, theta: Any, tau: Any) -> None:
    """Of U or V. `dual` is its plane for x, which that for y follows."""
    u = load(state, at + flow)
    px = load(state, at + dual) + (simd.right_neighbours(u, load(state, at + _NEXT + flow)) - u) * edge
    store(state, at + dual, clamp(px, 0 - theta, theta))
    py = load(state, at + dual + LANES) + (load(state, down + flow) - u) * tau
    store(state, at + dual + LANES, clamp(py, 0 - theta, theta))


@helper
def _divergence(state: Any, at: int, up: int, dual: int) -> Any:
    """Before a row's start lies another's end, where the dual for x is always 0."""
    px = load(state, at + dual)
    across = px - simd.left_neighbours(load(state, at - _NEXT + dual), px)
    return across + (load(state, at + dual + LANES) - load(state, up + dual + LANES))


@helper
def _iterate_row(state: Any, rows: Any, left: int, right: int, edges: Any, steps: Any) -> None:
    """One dual and one primal update, from column `left` to `right`. `rows` are those above, here and below."""
    (above, row, below), (reach, theta, tau) = rows, steps
    # One loop for both would need more registers than AVX2 has.
    for x in range(left, right, LANES):
        at, down, edge = row + x * _PLANES, below + x * _PLANES, load(edges, x)
        _update_duals(state, at, down, _U, _PUX, edge, theta, tau)
        _update_duals(state, at, down, _V, _PVX, edge, theta, tau)
    for x in range(left, right, LANES):
        at, up = row + x * _PLANES, above + x * _PLANES
        u, v, gx, gy = load(state, at + _U), load(state, at + _V), load(state, at + _GX), load(state, at + _GY)
        pull = clamp((load(state, at + _RHO) + gx * u + gy * v) * load(state, at + _WEIGHT), 0 - reach, reach)
        u, v = u + _divergence(state, at, up, _PUX), v + _divergence(state, at, up, _PVX)
        store(state, at + _U, u + pull * gx)
        store(state, at + _V, v + pull * gy)


@helper
def _iterate_band(state: Any, starts: Any, top: int, iterations: int, edges: Any, width: int, steps: Any) -> None:
    """The first iteration on the rows from `top`, the second on those from `top - 1`, and so on."""
    height, stride = len(starts) - 2, simd.padded(width)
    first, last = max(top - height + 1, 0), min(top + _TILE_ROWS, iterations)
    lean = LANES if stride > _TILE_COLUMNS else 0
    for tile in range(first * lean, stride + last * lean, _TILE_COLUMNS):
        for k in range(first, last):
            left, right = max(tile - k * lean, 0), min(tile + _TILE_COLUMNS - k * lean, stride)
            if left < right:
                for y in range(max(top - k, 0), min(top + _TILE_ROWS - k, height)):
                    _iterate_row(state, (starts[y], starts[y + 1], starts[y + 2]), left, right, edges, steps)


@helper
def _middle(a: Any, b: Any, c: Any) -> Any:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@helper
def _sorted_column(state: Any, rows: Any, at: int) -> tuple[Any, Any, Any]:
    a, b, c = load(state, rows[0] + at), load(state, rows[1] + at), load(state, rows[2] + at)
    return minimum(minimum(a, b), c), _middle(a, b, c), maximum(maximum(a, b), c)


@helper
def _beside(before: Any, here: Any, after: Any, x: int, width: int) -> tuple[Any, Any]:
    """The neighbours to the left and right, with the border repeated."""
    columns = deal(simd.ramp()) + x
    left, right = simd.left_neighbours(before, here), simd.right_neighbours(here, after)
    return if_less(0, columns, left, here), if_less(columns, width - 1, right, here)


@helper
def _median_row(state: Any, rows: Any, plane: int, flow: Any, target: int) -> None:
    """A 3x3 median of the state's U or V, into the flow."""
    width = flow.shape[3]
    before = here = _sorted_column(state, rows, plane)
    for x in range(0, width, LANES):
        after = _sorted_column(state, rows, (x + LANES) * _PLANES + plane)
        lows, middles = _beside(before[0], here[0], after[0], x, width), _beside(before[1], here[1], after[1], x, width)
        highs = _beside(before[2], here[2], after[2], x, width)
        low, high = maximum(maximum(lows[0], lows[1]), here[0]), minimum(minimum(highs[0], highs[1]), here[2])
        median = _middle(low, _middle(middles[0], middles[1], here[1]), high)
        store_some(flow, target + x, simd.undeal(median), width - x)
        before, here = here, after


@kernel
def refine(
    pairs: Any,
    flow: Any,
    exposure: Any,
    warps: int,
    iterations: int,
    outlier: float,
    radius: int,
    reach: float,
    theta: float,
    tau: float,
) -> None:
    count, _, height, width = pairs.shape
    row_size = simd.padded(width) * _PLANES
    held = min(height, iterations + _TILE_ROWS + 2)  # The state is a ring of the rows in progress.
    state = simd.scratch((held + 1) * row_size + _NEXT)
    # Where each row starts in the state. A row of zeros comes first, and the last row is repeated.
    starts = np.zeros(height + 2, np.intp)
    for y in range(height + 1):
        starts[y + 1] = (min(y, height - 1) % held + 1) * row_size
    lines = simd.scratch(2 * (_SUMS + 1) * _pitch(width))
    edges = simd.scratch(simd.padded(width))
    for x in range(0, width, LANES):
        store(edges, x, if_less(deal(simd.ramp()) + x, width - 1, tau, 0))
    steps = simd.splat(reach), simd.splat(theta), simd.splat(tau)
    for n in range(count):
        for _ in range(warps):
            if outlier:
                fit_exposure(pairs, flow, exposure, n, outlier)
            front = 0
            for top in range(0, height + iterations, _TILE_ROWS):
                while front - radius - _TAPS <= min(top + _TILE_ROWS, height - 1):
                    if front < height:
                        _warp_row(pairs, flow, exposure, n, front, lines, _WARPED if radius else _FILTERED)
                    if radius and front - radius < height:
                        _filter_row(lines, front - radius, height, width, radius)
                    ready = front - radius - _TAPS
                    if ready >= 0:
                        _linearise_row(flow, n, ready, lines, state, starts[ready + 1])
                    front += 1
                _iterate_band(state, starts, top, iterations, edges, width, steps)
                for y in range(max(top - iterations, 0), min(top - iterations + _TILE_ROWS, height)):
                    rows = starts[max(y, 1)], starts[y + 1], starts[y + 2]
                    for plane in range(2):
                        _median_row(state, rows, plane * LANES, flow, ((2 * n + plane) * height + y) * width)
