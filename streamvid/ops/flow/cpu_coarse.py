"""Numba kernels that judge whole pairs on coarse levels: their shift, their exposure and their flat regions."""

import math
from typing import Any

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, if_less, load, load_some, maximum, minimum, store, store_some
from streamvid.ops.flow.cpu_pyramid import repeat_ends


@helper
def _no_sums() -> Any:
    zero = simd.splat(0)
    return zero, zero, zero, zero, zero, zero


@helper
def _added(sums: Any, weight: Any, a: Any, b: Any) -> Any:
    wa, wb = weight * a, weight * b
    return sums[0] + weight, sums[1] + wa, sums[2] + wb, sums[3] + wa * a, sums[4] + wb * b, sums[5] + wa * b


@helper
def _moments(sums: Any) -> Any:
    """Both means, both variances and the covariance."""
    share = 1 / max(simd.total(sums[0]), 1e-20)
    a, b = simd.total(sums[1]) * share, simd.total(sums[2]) * share
    aa, bb, ab = simd.total(sums[3]) * share, simd.total(sums[4]) * share, simd.total(sums[5]) * share
    return a, b, max(aa - a * a, 0.0), max(bb - b * b, 0.0), ab - a * b


@helper
def _overlap(pairs: Any, n: int, right: int, down: int) -> Any:
    """The moments of a pair under one shift. Levels count from each picture's first, to spare float32's digits."""
    height, width = pairs.shape[2:]
    sums, count = _no_sums(), width - abs(right)
    for y in range(max(-down, 0), height - max(down, 0)):
        first = (2 * n * height + y) * width + max(-right, 0)
        second = first + (height + down) * width + right
        for x in range(0, count, LANES):
            a = load_some(pairs, first + x, count - x) - pairs[n, 0, 0, 0]
            b = load_some(pairs, second + x, count - x) - pairs[n, 1, 0, 0]
            sums = _added(sums, if_less(simd.ramp(), count - x, 1, 0), a, b)
    return _moments(sums)


@kernel
def start(
    pairs: Any, flow: Any, exposure: Any, right: int, down: int, slack: float, penalty: float, floor: float
) -> None:
    count, _, height, width = pairs.shape
    for n in range(count):
        least, best_x, best_y = math.inf, 0, 0
        for y in range(-down, down + 1):
            for x in range(-right, right + 1):
                _, _, aa, bb, ab = _overlap(pairs, n, x, y)
                correlation = (ab if x or y else ab + floor) / math.sqrt((aa + floor) * (bb + floor))
                cost = (1 + slack - correlation) * (1 + penalty * math.sqrt((x / width) ** 2 + (y / height) ** 2))
                if cost < least:
                    least, best_x, best_y = cost, x, y
        flow[n, 0], flow[n, 1] = best_x, best_y
        exposure[n, 0], exposure[n, 1], exposure[n, 2] = 1, 1, 0


@helper
def seen(u: Any, v: Any, x: int, y: int, height: int, width: int) -> Any:
    """1 for pixels that their flow keeps in the frame. The others say nothing about it, and neither does padding."""
    columns = simd.ramp() + x
    margin = minimum(minimum(columns + u, width - 1 - columns - u), minimum(y + v, height - 1 - y - v))
    return if_less(minimum(margin + 0.5, width - 1 - columns), 0, 0, 1)


@helper
def matched(pairs: Any, flow: Any, n: int, x: int, y: int) -> Any:
    """One vector of the first picture, the second picture where the flow leads, and `seen`."""
    height, width = pairs.shape[2:]
    at, size = (2 * n * height + y) * width + x, height * width
    u, v = load_some(flow, at, width - x), load_some(flow, at + size, width - x)
    warped = simd.bilinear(pairs, (2 * n + 1) * size, height, width, simd.ramp() + x + u, y + v)
    return load_some(pairs, at, width - x), warped, seen(u, v, x, y, height, width)


@helper
def fit_exposure(pairs: Any, flow: Any, exposure: Any, n: int, outlier: float) -> None:
    """One step of reweighting, from the exposure so far."""
    height, width = pairs.shape[2:]
    sums, base_a, base_b = _no_sums(), pairs[n, 0, 0, 0], pairs[n, 1, 0, 0]
    for y in range(height):
        for x in range(0, width, LANES):
            a, b, inside = matched(pairs, flow, n, x, y)
            miss = (b * exposure[n, 1] - a * exposure[n, 0] - exposure[n, 2]) * (1 / outlier)
            sums = _added(sums, inside / (1 + miss * miss), a - base_a, b - base_b)
    mean_a, mean_b, aa, bb, _ = _moments(sums)
    ratio = math.sqrt((bb + 0.01) / (aa + 0.01))
    exposure[n, 0], exposure[n, 1] = min(ratio, 1.0), min(1 / ratio, 1.0)
    exposure[n, 2] = (mean_b + base_b) * exposure[n, 1] - (mean_a + base_a) * exposure[n, 0]


@helper
def _roughness(pairs: Any, flow: Any, exposure: Any, n: int, residual: Any, inside: Any) -> float:
    height, width = pairs.shape[2:]
    pitch = simd.padded(width) + LANES  # Nothing is inside past a row's end.
    for y in range(height):
        for x in range(0, width, LANES):
            a, b, is_seen = matched(pairs, flow, n, x, y)
            store(residual, y * pitch + x, b * exposure[n, 1] - a * exposure[n, 0])
            store(inside, y * pitch + x, is_seen)
    steps = weights = simd.splat(0)
    for at in range(0, (height - 1) * pitch, LANES):
        here, weight = load(residual, at), load(inside, at) * load(inside, at + 1) * load(inside, at + pitch)
        right, down = load(residual, at + 1) - here, load(residual, at + pitch) - here
        steps += weight * (maximum(right, 0 - right) + maximum(down, 0 - down))
        weights += weight
    return simd.total(steps) / max(simd.total(weights), 1.0)


@kernel
def choose(pairs: Any, flow: Any, exposure: Any, rival: Any, share: float, floor: float) -> None:
    count, _, height, width = pairs.shape
    size = height * (simd.padded(width) + LANES)
    residual, inside = simd.scratch(size), simd.scratch(size)
    for n in range(count):
        own = _roughness(pairs, flow, exposure, n, residual, inside)
        if _roughness(pairs, rival, exposure, n, residual, inside) + floor < share * own:
            for i in range(0, 2 * height * width, LANES):
                at, left = 2 * n * height * width + i, 2 * height * width - i
                store_some(flow, at, load_some(rival, at, left), left)


@helper
def _weigh_evidence(pairs: Any, exposure: Any, n: int, flat: float, blend: Any, evidence: Any) -> None:
    height, width = pairs.shape[2:]
    pitch = simd.padded(width) + 2 * LANES
    for y in range(height):
        for x in range(0, width, LANES):
            at = (2 * n * height + y) * width + x
            a = load_some(pairs, at, width - x) * exposure[n, 0]
            b = load_some(pairs, at + height * width, width - x) * exposure[n, 1]
            store(blend, y * pitch + LANES + x, a + b)
            store_some(evidence, y * width + x, b - a - exposure[n, 2], width - x)
        repeat_ends(blend, y * pitch + LANES, width)
    for y in range(height):
        up, down = min(y, 1) * pitch, min(height - 1 - y, 1) * pitch
        for x in range(0, width, LANES):
            here, change = y * pitch + LANES + x, load_some(evidence, y * width + x, width - x)
            gx = (load(blend, here + 1) - load(blend, here - 1)) * 0.25
            gy = (load(blend, here + down) - load(blend, here - up)) * 0.25
            square = gx * gx + gy * gy + change * change
            store_some(evidence, y * width + x, minimum(square * (1 / (flat * flat)), 1), width - x)


@helper
def _ramp(value: float, start: float) -> float:
    return min(max(value / start - 1, 0.0), 1.0)


@kernel
def calm(pairs: Any, flow: Any, exposure: Any, flat: float, least_evidence: float, least_speed: float) -> None:
    count, _, height, width = pairs.shape
    size = height * width
    blend, evidence = simd.scratch(height * (simd.padded(width) + 2 * LANES)), simd.scratch(size + LANES)
    for n in range(count):
        _weigh_evidence(pairs, exposure, n, flat, blend, evidence)
        weights = speeds = simd.splat(0)
        for i in range(0, size, LANES):
            u, v = load_some(flow, 2 * n * size + i, size - i), load_some(flow, (2 * n + 1) * size + i, size - i)
            weights += load(evidence, i)
            speeds += load(evidence, i) * (maximum(u, 0 - u) + maximum(v, 0 - v))
        weight = simd.total(weights)
        moving = _ramp(weight / size, least_evidence) * _ramp(simd.total(speeds) / max(weight, 1e-20), least_speed)
        for plane in range(2 * n, 2 * n + 2):
            for i in range(0, size, LANES):
                value = load_some(flow, plane * size + i, size - i) * maximum(load(evidence, i), moving)
                store_some(flow, plane * size + i, value, size - i)
