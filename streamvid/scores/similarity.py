"""A robust fit of a similarity to measured motions, for Numba kernels.

A model (x, y, zoom, turn) moves a point p by (x, y) + zoom * p + turn * (-p_y, p_x). Here p is halfway along its
motion and counted from the frame's centre, which makes zoom a logarithm and turn an angle. Lengths are in pixels.
"""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import allocating_helper, helper
from streamvid._kernels.simd import LANES, load, store

# The rows of an array of points: place, motion and weight. A model that misses by d has the squared distance
# d' [[XX, XY], [XY, YY]] d + FLOOR, so that a point on an edge speaks only across it.
X, Y, U, V, WEIGHT, XX, XY, YY, FLOOR = range(9)
_REFITS = 4
_LEAST_SCALE = 0.02


@allocating_helper
def new_points(count: int) -> Any:
    """Room for `count` points. Those not in use must have no weight."""
    return np.zeros((FLOOR + 1, simd.padded(count)), np.float32)


@helper
def moved(model: Any, x: Any, y: Any) -> Any:
    return x * model[2] - y * model[3] + model[0], y * model[2] + x * model[3] + model[1]


@helper
def _field(points: Any, row: int, i: int) -> Any:
    return load(points, row * points.shape[1] + i)


@helper
def _weighed(points: Any, i: int, u: Any, v: Any) -> Any:
    xy = _field(points, XY, i)
    return _field(points, XX, i) * u + xy * v, xy * u + _field(points, YY, i) * v


@helper
def _misses(points: Any, i: int, model: Any) -> Any:
    """By how much the model misses along x and y, and the squared distance."""
    u, v = moved(model, _field(points, X, i), _field(points, Y, i))
    u, v = _field(points, U, i) - u, _field(points, V, i) - v
    a, b = _weighed(points, i, u, v)
    return u, v, simd.maximum(a * u + b * v + _field(points, FLOOR, i), 1e-12)


@helper
def _spread(points: Any, count: int, model: Any) -> float:
    """The weighted sum of the distances' roots. It favours a close fit of many points over a compromise."""
    sums = simd.splat(0)
    for i in range(0, count, LANES):
        sums += _field(points, WEIGHT, i) * simd.sqrt(simd.sqrt(_misses(points, i, model)[2]))
    return simd.total(sums)


@helper
def _through(points: Any, i: int, j: int) -> Any:
    x, y = np.float64(points[X, i]), np.float64(points[Y, i])
    dx, dy, du, dv = x - points[X, j], y - points[Y, j], points[U, i] - points[U, j], points[V, i] - points[V, j]
    zoom, turn = (dx * du + dy * dv) / (dx * dx + dy * dy + 1e-6), (dx * dv - dy * du) / (dx * dx + dy * dy + 1e-6)
    return points[U, i] - zoom * x + turn * y, points[V, i] - zoom * y - turn * x, zoom, turn


@allocating_helper
def _refit(points: Any, count: int, model: Any, scale: float) -> Any:
    """Least squares, on the points within about `scale` of the model."""
    sums, one, zero = np.zeros((4, 5, LANES), np.float32), simd.splat(1), simd.splat(0)
    for i in range(0, count, LANES):
        u, v, square = _misses(points, i, model)
        far, x, y = 1 + square * (1 / scale**2), _field(points, X, i), _field(points, Y, i)
        weight, columns = (
            _field(points, WEIGHT, i) / (far * far),
            ((one, zero), (zero, one), (x, y), (0 - y, x), (u, v)),
        )
        for row in range(4):
            a, b = _weighed(points, i, columns[row][0] * weight, columns[row][1] * weight)
            for column in range(5):
                at = (5 * row + column) * LANES
                store(sums, at, load(sums, at) + a * columns[column][0] + b * columns[column][1])
    system = np.empty((4, 5))
    for row in range(4):
        for column in range(5):
            system[row, column] = simd.total(load(sums, (5 * row + column) * LANES))
        system[row, row] += 1e-3 * system[row, row] + 0.01  # What the points do not show stays as it is.
    for pivot in range(4):
        for row in range(4):
            factor = 1 - 1 / system[pivot, pivot] if row == pivot else system[row, pivot] / system[pivot, pivot]
            for column in range(5):
                system[row, column] -= factor * system[pivot, column]
    return model[0] + system[0, 4], model[1] + system[1, 4], model[2] + system[2, 4], model[3] + system[3, 4]


@allocating_helper
def fit(points: Any, count: int, model: Any, trials: int) -> Any:
    """The best of `model` and of those through `trials` pairs of the first `count` points, refined."""
    least = _spread(points, count, model)
    for trial in range(trials):  # Two irrational steps spread the pairs evenly.
        tried = _through(points, int(trial * 0.7548777 % 1 * count), int((0.5 + trial * 0.5698403) % 1 * count))
        spread = _spread(points, count, tried)
        if spread < least:
            least, model = spread, tried
    scale = _LEAST_SCALE + (least / (points[WEIGHT].sum() + 1e-6)) ** 2
    for _ in range(_REFITS):
        model = _refit(points, count, model, scale)
    return model
