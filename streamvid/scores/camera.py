"""Splitting the motion between two frames into the camera's part and the rest.

Optical flow gives a first estimate of the camera. But smoothness carries an object's flow into the background, so
the estimate is then refined on the pictures themselves, cell by cell.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streamvid import ops
from streamvid._kernels import simd
from streamvid._kernels.jit import allocating_helper, helper, kernel
from streamvid._kernels.simd import LANES, if_less, load, load_some, minimum, store
from streamvid.scores.reading import Pixels
from streamvid.scores.similarity import FLOOR, WEIGHT, XX, XY, YY, U, V, X, Y, fit, moved, new_points

_FLOW = ops.TVL1(iterations=6)
_PLAIN = 2.0  # Levels. With less gradient and change than this, a pixel's flow is only its neighbours'.
_CELL = 4  # Pixels, as are the lengths below.
_TRIALS, _PASSES, _SETTLED = 24, 3, 0.15
_LEAST_SHARE = 0.08  # Of the cells. With fewer that show anything, they are an object on a blank ground.
_NOISE = 0.08  # Flow this near the camera's is the camera's.
_LEAST_STEP = 0.015  # A camera that moves no pixel further than this stands still.
# Bilinear sampling overstates small shifts at whole pixels, and understates them halfway. Here it does neither.
_UNBIASED = 0.5 - math.sqrt(1 / 12)
_FIRST, _SECOND, _BLEND, _CHANGE, _SEEN, _EVIDENCE = range(6)  # Planes, whose rows are whole vectors.


@helper
def _at(planes: Any, plane: int, x: int, y: int) -> int:
    return (plane * planes.shape[1] + y) * planes.shape[2] + x


@helper
def _margin(x: Any, y: Any, height: int, width: int) -> Any:
    return minimum(minimum(x, width - 1 - x), minimum(y, height - 1 - y))


@helper
def _prepare(first: Any, second: Any, n: int, planes: Any) -> None:
    """Fill in both grey pictures, and from 0 to 1 how far each pixel can show its motion."""
    height, width = first.shape[2:]
    for y in range(height):
        for x in range(0, width, LANES):
            at = (3 * n * height + y) * width + x
            store(planes, _at(planes, _FIRST, x, y), simd.load_grey(first, at, 3, height * width, width - x))
            store(planes, _at(planes, _SECOND, x, y), simd.load_grey(second, at, 3, height * width, width - x))
    for y in range(height):
        for x in range(0, width, LANES):
            here = load(planes, _at(planes, _FIRST, x, y))
            dx = if_less(simd.ramp() + x, width - 1, load(planes, _at(planes, _FIRST, x + 1, y)) - here, 0)
            dy = load(planes, _at(planes, _FIRST, x, y + 1 if y < height - 1 else y - 1)) - here
            dt = load(planes, _at(planes, _SECOND, x, y)) - here
            store(planes, _at(planes, _EVIDENCE, x, y), minimum((dx * dx + dy * dy + dt * dt) * (1 / _PLAIN**2), 1))


@helper
def _add(points: Any, count: int, x: float, y: float, motion: Any, weight: float, metric: Any, size: Any) -> int:
    """Add a point, whose place is counted from the centre."""
    points[X, count], points[Y, count], points[U, count], points[V, count] = x, y, motion[0], motion[1]
    points[XX, count], points[XY, count], points[YY, count], points[FLOOR, count] = metric
    # What is filmed tends to be in the middle, and its background around it.
    points[WEIGHT, count] = weight * (0.2 + max(abs(x) / size[1], abs(y) / size[0]))
    return count + 1


@helper
def _flow_points(flow: Any, n: int, planes: Any, points: Any) -> int:
    height, width = size = flow.shape[2:]
    count = 0
    points[WEIGHT].fill(0)
    for y in range(_CELL // 2, height, _CELL):
        for x in range(_CELL // 2, width, _CELL):
            u, v, weight = flow[n, 0, y, x], flow[n, 1, y, x], planes[_EVIDENCE, y, x]
            if weight > 0.3 and 0 <= x + u <= width - 1 and 0 <= y + v <= height - 1:
                across, down = x + (u - width + 1) / 2, y + (v - height + 1) / 2
                count = _add(points, count, across, down, (u, v), weight, (1.0, 0.0, 1.0, 0.0), size)
    return count


@helper
def _align(planes: Any, width: int, model: Any) -> None:
    """Move each picture halfway toward the other, and fill in their blend, their change, and where both are seen."""
    height, stride = planes.shape[1:]
    for y in range(height):
        for x in range(0, width, LANES):
            columns, row = simd.ramp() + (x + _UNBIASED), simd.splat(y + _UNBIASED)
            u, v = moved(model, columns - (width - 1) / 2, row - (height - 1) / 2)
            ax, ay, bx, by = columns - u * 0.5, row - v * 0.5, columns + u * 0.5, row + v * 0.5
            a = simd.bilinear(planes, _at(planes, _FIRST, 0, 0), height, stride, minimum(ax, width - 1), ay)
            b = simd.bilinear(planes, _at(planes, _SECOND, 0, 0), height, stride, minimum(bx, width - 1), by)
            store(planes, _at(planes, _BLEND, x, y), a + b)
            store(planes, _at(planes, _CHANGE, x, y), b - a)
            margin = minimum(_margin(ax, ay, height, width), _margin(bx, by, height, width))
            store(planes, _at(planes, _SEEN, x, y), if_less(margin, 1, 0, 1))


@helper
def _slope(planes: Any, at: int, step: int) -> Any:
    near, far = (
        load(planes, at + step) - load(planes, at - step),
        load(planes, at + 2 * step) - load(planes, at - 2 * step),
    )
    return near * (8 / 24) - far * (1 / 24)


@helper
def _sum_cells(planes: Any, left: int, top: int, sums: Any) -> None:
    """For the four cells from (left, top) on, the sums of ten terms. Each term takes a vector, and fills four lanes."""
    seen = x = y = t = xx = xy = yy = xt = yt = tt = simd.splat(0)
    for row in range(top, top + _CELL):
        at = _at(planes, _BLEND, left, row)
        gx, gy = _slope(planes, at, 1), _slope(planes, at, planes.shape[2])
        dt = load(planes, _at(planes, _CHANGE, left, row))
        seen, x, y, t = seen + load(planes, _at(planes, _SEEN, left, row)), x + gx, y + gy, t + dt
        xx, xy, yy, xt, yt, tt = xx + gx * gx, xy + gx * gy, yy + gy * gy, xt + gx * dt, yt + gy * dt, tt + dt * dt
    for k, term in enumerate((seen, x, y, t, xx, xy, yy, xt, yt, tt)):
        pairs = simd.pair_sums(term, term)
        store(sums, k * LANES, simd.pair_sums(pairs, pairs) * (1 / _CELL**2))


@helper
def _cell_points(planes: Any, width: int, model: Any, sums: Any, points: Any) -> int:
    """Each cell's own motion, by one step of Lucas and Kanade from the model."""
    height, count = planes.shape[1], 0
    points[WEIGHT].fill(0)
    for top in range(2, height - _CELL - 1, _CELL):
        for left in range(2, width - _CELL - 1, LANES):
            _sum_cells(planes, left, top, sums)
            for k in range(min(LANES, width - 2 - left) // _CELL):
                # Each cell loses its means, so that a change of light is not motion.
                x, y, t = sums[1, k], sums[2, k], sums[3, k]
                xx, xy, yy = sums[4, k] - x * x, sums[5, k] - x * y, sums[6, k] - y * y
                xt, yt, tt = sums[7, k] - x * t, sums[8, k] - y * t, sums[9, k] - t * t
                texture = xx + yy
                if sums[0, k] < 1 or texture < 0.3:
                    continue
                xx, yy = xx + 0.01 * texture, yy + 0.01 * texture
                inverse, share = 1 / (xx * yy - xy * xy), 1 / texture
                du, dv = (xy * yt - yy * xt) * inverse, (xy * xt - xx * yt) * inverse
                metric = xx * share, xy * share, yy * share, (tt + du * xt + dv * yt) * share
                across, down = left + _CELL * k + (_CELL - width) / 2, top + (_CELL - height) / 2
                u, v = moved(model, across + _UNBIASED, down + _UNBIASED)
                weight = texture / (texture + _PLAIN**2)
                count = _add(points, count, across, down, (u + du, v + dv), weight, metric, (height, width))
    return count


@helper
def _apart(a: Any, b: Any, height: int, width: int) -> float:
    """At most how far apart two models put a pixel."""
    return math.hypot(a[0] - b[0], a[1] - b[1]) + math.hypot(a[2] - b[2], a[3] - b[3]) * math.hypot(height, width) / 2


@allocating_helper
def _camera(flow: Any, n: int, planes: Any, points: Any) -> Any:
    height, width = flow.shape[2:]
    still, sums = (0.0, 0.0, 0.0, 0.0), np.empty((10, LANES), np.float32)
    model, count = still, _flow_points(flow, n, planes, points)
    for done in range(_PASSES + 1):
        if count < _LEAST_SHARE * points.shape[1]:
            break
        before, model = model, fit(points, count, model, _TRIALS)
        if done == _PASSES or (done and _apart(model, before, height, width) < _SETTLED):
            break
        _align(planes, width, model)
        count = _cell_points(planes, width, model, sums, points)
    return model if _apart(model, still, height, width) >= _LEAST_STEP else still


@helper
def _speeds(flow: Any, n: int, planes: Any, model: Any) -> tuple[float, float]:
    """The mean lengths of the flow, and of what the camera leaves of it."""
    height, width = flow.shape[2:]
    whole = rest = simd.splat(0)
    for y in range(height):
        for x in range(0, width, LANES):
            at, columns = (2 * n * height + y) * width + x, simd.ramp() + x
            u, v = load_some(flow, at, width - x), load_some(flow, at + height * width, width - x)
            camera_u, camera_v = moved(model, columns + (u - (width - 1)) * 0.5, y + (v - (height - 1)) * 0.5)
            du, dv = u - camera_u, v - camera_v
            length = simd.sqrt(du * du + dv * dv)
            # A pixel that is plain or leaves the view is taken to move with the camera.
            own = load(planes, _at(planes, _EVIDENCE, x, y)) * simd.clamp(length * (1 / _NOISE) - 1, 0, 1)
            own = if_less(_margin(columns + u, y + v, height, width), -0.5, 0, own)
            u, v = camera_u + own * du, camera_v + own * dv
            whole += if_less(columns, width, simd.sqrt(u * u + v * v), 0)
            rest += if_less(columns, width, own * length, 0)
    return simd.total(whole) / (height * width), simd.total(rest) / (height * width)


@kernel
def _split(first: Any, second: Any, flow: Any, out: Any) -> None:
    count, _, height, width = flow.shape
    planes = np.zeros((_EVIDENCE + 1, height, simd.padded(width)), np.float32)
    points = new_points((height // _CELL + 1) * (width // _CELL + 1))
    for n in range(count):
        _prepare(first, second, n, planes)
        x, y, zoom, turn = model = _camera(flow, n, planes, points)
        out[n, 0], out[n, 1] = _speeds(flow, n, planes, model)
        out[n, 2], out[n, 3], out[n, 4], out[n, 5] = -x, y, -turn, zoom


def steps(first: list[Pixels], second: list[Pixels]) -> tuple[NDArray[np.float64], torch.Tensor]:
    """For pairs of frames, (N, 6): motion, object motion, pan, tilt, roll and zoom in short sides; and their flow."""
    a, b, out = np.stack(first), np.stack(second), np.empty((len(first), 6))
    flow = ops.tvl1(torch.from_numpy(a), torch.from_numpy(b), settings=_FLOW)
    _split(a, b, flow.numpy(), out)
    out[:, :4] /= min(a.shape[2:])
    return out, flow
