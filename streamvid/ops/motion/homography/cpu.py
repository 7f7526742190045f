"""RANSAC's steps in Numba. A matrix is its first eight elements, the ninth being 1, on the scale of `Rules`."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, load, maximum
from streamvid._kernels.threads import in_threads
from streamvid.ops.motion.homography.rules import SAMPLES, Rules
from streamvid.ops.motion.matching import Matches


@helper
def _match(sources: Any, targets: Any, n: int, m: int, rules: Any) -> tuple[Any, Any, Any, Any]:
    x, y, gain = np.float32(rules.centre_x), np.float32(rules.centre_y), np.float32(1 / rules.unit)
    return (
        (sources[n, m, 0] - x) * gain,
        (sources[n, m, 1] - y) * gain,
        (targets[n, m, 0] - x) * gain,
        (targets[n, m, 1] - y) * gain,
    )


@helper
def _squared_error(h: Any, match: Any) -> Any:
    x, y, to_x, to_y = match
    scale = 1 / (h[6] * x + h[7] * y + 1)
    dx, dy = (h[0] * x + h[1] * y + h[2]) * scale - to_x, (h[3] * x + h[4] * y + h[5]) * scale - to_y
    return dx * dx + dy * dy


@helper
def _line(four: Any, i: int, side: int) -> tuple[Any, Any, Any, Any]:
    """The line through the two corners other than i, and its value at the fourth point. `side` is 0 or 2."""
    a, b, last = ((i + 1) % 3 * 4 + side) * LANES, ((i + 2) % 3 * 4 + side) * LANES, (12 + side) * LANES
    ax, ay, bx, by = load(four, a), load(four, a + LANES), load(four, b), load(four, b + LANES)
    u, v, w = ay - by, bx - ax, ax * by - ay * bx
    return u, v, w, u * load(four, last) + v * load(four, last + LANES) + w


@helper
def _through_four(four: Any) -> tuple[Any, ...]:
    """From four matches (4, 4, LANES), by the fourth's projective coordinates in the triangle of the others."""
    h0 = h1 = h2 = h3 = h4 = h5 = h6 = h7 = h8 = simd.splat(0)
    for i in range(3):
        u, v, w, below = _line(four, i, 0)
        weight = _line(four, i, 2)[3] / below
        x, y = load(four, (4 * i + 2) * LANES) * weight, load(four, (4 * i + 3) * LANES) * weight
        h0, h1, h2, h3, h4, h5 = h0 + x * u, h1 + x * v, h2 + x * w, h3 + y * u, h4 + y * v, h5 + y * w
        h6, h7, h8 = h6 + weight * u, h7 + weight * v, h8 + weight * w
    return h0 / h8, h1 / h8, h2 / h8, h3 / h8, h4 / h8, h5 / h8, h6 / h8, h7 / h8


@kernel
def _choose(sources: Any, targets: Any, valid: Any, out: Any, samples: Any, rules: Any) -> None:
    """Lanes are samples."""
    size, tight, loose = valid.shape[1], rules.tight**-2, rules.loose**-2
    points, four = simd.scratch(4 * size), simd.scratch(16 * LANES)
    for n in range(len(valid)):
        count, best = 0, -1.0
        for m in range(size):
            for k, value in enumerate(_match(sources, targets, n, m, rules)):
                points[4 * m + k] = value
            count += valid[n, m]
        for first in range(0, len(samples), LANES):
            for lane in range(LANES):
                for k in range(16):
                    four[k * LANES + lane] = points[4 * int(samples[first + lane, k // 4] * count) + k % 4]
            h, support = _through_four(four), simd.splat(0)
            for at in range(0, 4 * count, 4):
                error = _squared_error(h, (points[at], points[at + 1], points[at + 2], points[at + 3]))
                support += maximum(1 - error * tight, 0) + maximum(1 - error * loose, 0)  # NaN counts as 0.
            for lane in range(LANES):
                if simd.lane(support, lane) > best:
                    best = simd.lane(support, lane)
                    for k in range(8):
                        out[n, k] = simd.lane(h[k], lane)


@helper
def _normal(sums: Any, i: int, j: int) -> float:
    """An element of the linear fit's 9 x 9 normal equations, from the sums of each factor times each term."""
    low, high = min(i % 3, j % 3), max(i % 3, j % 3)
    term, first, last = low + high + (low > 0), min(i, j) // 3, max(i, j) // 3
    return sums[first + 1, term] if last == 2 else sums[0, term] if first == last else 0.0


@helper
def _solve(sums: Any, ridge: float, system: Any, h: Any) -> None:
    """The system is symmetric and positive, so its upper half is eliminated with no pivoting."""
    for i in range(8):
        for j in range(i, 9):
            system[i, j] = _normal(sums, i, j) + (ridge if i == j >= 6 else 0.0)
    for k in range(8):
        for i in range(k + 1, 8):
            factor = system[k, i] / system[k, k]
            for j in range(i, 9):
                system[i, j] -= factor * system[k, j]
    for i in range(7, -1, -1):
        value = -system[i, 8]
        for j in range(i + 1, 8):
            value -= system[i, j] * h[j]
        h[i] = value / system[i, i]


@helper
def _is_tame(h: Any, rules: Any) -> bool:
    """Whether a matrix keeps the frame unfolded, unmirrored and near its size at all four corners."""
    for corner in range(4):
        x, y = rules.half_width * (corner % 2 * 2 - 1), rules.half_height * (corner // 2 * 2 - 1)
        w = h[6] * x + h[7] * y + 1
        to_x, to_y = (h[0] * x + h[1] * y + h[2]) / w, (h[3] * x + h[4] * y + h[5]) / w
        a, b, c, d = h[0] - h[6] * to_x, h[1] - h[7] * to_x, h[3] - h[6] * to_y, h[4] - h[7] * to_y
        # Their sum and difference are the singular values of the local linear map.
        turning, mirroring = math.hypot(a + d, c - b) / (2 * w), math.hypot(a - d, c + b) / (2 * w)
        if not (w > 0 and turning + mirroring < rules.greatest_stretch and turning - mirroring > rules.least_stretch):
            return False
    return True


@helper
def _to_pixels(h: Any, rules: Any, m: Any) -> None:
    for row in range(3):
        m[row, 0], m[row, 1] = a, b = h[3 * row], h[3 * row + 1]
        m[row, 2] = (h[3 * row + 2] if row < 2 else 1.0) * rules.unit - a * rules.centre_x - b * rules.centre_y
    for k in range(3):
        m[0, k] = m[0, k] * rules.unit + m[2, k] * rules.centre_x
        m[1, k] = m[1, k] * rules.unit + m[2, k] * rules.centre_y


@kernel
def _refine(
    sources: Any, targets: Any, valid: Any, chosen: Any, matrices: Any, ok: Any, shares: Any, rules: Any
) -> None:
    h, sums, system, reach = np.empty(8), np.empty((4, 6)), np.empty((8, 9)), rules.reach**2
    for n in range(len(valid)):
        for k in range(8):
            h[k] = chosen[n, k]
        noise = rules.first_noise**2
        for _ in range(int(rules.refinements)):
            sums.fill(0)
            spread = 0.0
            for m in range(valid.shape[1]):
                match = _match(sources, targets, n, m, rules)
                error = _squared_error(h, match)
                if not (valid[n, m] and error < reach):
                    continue
                x, y = np.float64(match[0]), np.float64(match[1])
                to_x, to_y = np.float64(match[2]), np.float64(match[3])
                weight = ((1 - error / reach) / (1 + error / noise)) ** 2
                factors = weight, -weight * to_x, -weight * to_y, weight * (to_x * to_x + to_y * to_y)
                terms = x * x, x * y, x, y * y, y, 1.0
                for f in range(4):
                    for t in range(6):
                        sums[f, t] += factors[f] * terms[t]
                spread += weight * error
            noise = min(max(5 * spread / sums[0, 5], rules.least_noise**2), rules.greatest_noise**2)
            _solve(sums, noise / rules.tilt**2, system, h)

        count = inliers = 0
        for m in range(valid.shape[1]):
            count += valid[n, m]
            inliers += valid[n, m] and _squared_error(h, _match(sources, targets, n, m, rules)) < rules.inlier**2
        shares[n] = share = inliers / max(count, 1)
        ok[n] = inliers >= rules.least_inliers and share >= rules.least_share and _is_tame(h, rules)
        _to_pixels(h, rules, system)
        for k in range(9):
            matrices[n, k // 3, k % 3] = system[k // 3, k % 3] / system[2, 2] if ok[n] else k % 4 == 0


def choose(matches: Matches, rules: Rules) -> Tensor:
    """For each problem, the matrix through the sample of four matches that has the most support: (N, 8)."""
    chosen = torch.empty((len(matches.valid), 8), dtype=torch.float32)
    in_threads(lambda part: _choose(*(t.numpy()[part] for t in (*matches, chosen)), SAMPLES, rules), len(chosen))
    return chosen


def refine(matches: Matches, chosen: Tensor, rules: Rules, out: tuple[Tensor, ...]) -> None:
    """Improve the matrices by reweighted least squares, judge them, and fill `out`, which is a Homographies."""
    in_threads(lambda part: _refine(*(t.numpy()[part] for t in (*matches, chosen, *out)), rules), len(chosen))
