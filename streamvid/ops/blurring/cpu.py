"""A separable filter in Numba."""

from typing import Any

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, load


@helper
def _reflected(place: int, length: int) -> int:
    return length - 1 - abs(length - 1 - abs(place))


@helper
def _filter(source: Any, at: int, stride: int, weights: Any, out: Any, to: int, count: int) -> None:
    """Weighted sums of taps `stride` apart. Two vectors at a time, so that additions do not wait for each other."""
    for x in range(0, count, 2 * LANES):
        left, right = simd.splat(0), simd.splat(0)
        for tap in range(len(weights)):
            left += load(source, at + tap * stride + x) * weights[tap]
            right += load(source, at + tap * stride + x + LANES) * weights[tap]
        simd.store_some(out, to + x, left, count - x)
        simd.store_some(out, to + x + LANES, right, count - x - LANES)


@kernel
def blur(planes: Any, across: Any, down: Any, out: Any) -> None:
    """Filter planes (N, H, W), each with its own row of `across` and of `down`. The border is reflected."""
    _, height, width = planes.shape
    reach_x, reach_y, pitch = across.shape[1] // 2, down.shape[1] // 2, simd.padded(width) + LANES
    line, rows = simd.scratch(pitch + 2 * reach_x), simd.scratch((height + 2 * reach_y) * pitch)
    for n in range(len(planes)):
        for y in range(height + 2 * reach_y):
            at = (n * height + _reflected(y - reach_y, height)) * width
            for x in range(0, width, LANES):
                simd.store(line, reach_x + x, simd.load_some(planes, at + x, width - x))
            for x in range(1, reach_x + 1):
                line[reach_x - x], line[reach_x + width - 1 + x] = line[reach_x + x], line[reach_x + width - 1 - x]
            _filter(line, 0, 1, across[n], rows, y * pitch, simd.padded(width))
        for y in range(height):
            _filter(rows, y * pitch, pitch, down[n], out, (n * height + y) * width, width)
