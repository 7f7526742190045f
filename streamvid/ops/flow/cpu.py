"""TV-L1's steps in Numba. Images and flows are contiguous float32 (N, 2, H, W)."""

from typing import Any

import torch
from torch import Tensor

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, clamp, if_less, load, load_some, maximum, minimum, store, store_some

# One level's state is stored row by row, each row holding all these planes, so that a band of rows is
# one run of memory. Rows are padded to whole vectors, and a row of zeros lies above and below.
_U, _V, _PUX, _PUY, _PVX, _PVY, _GX, _GY, _RHO, _WEIGHT = range(10)
_PLANES = 10
# Iterations that follow one another down the image, two rows apart, while those rows are in cache.
_WAVE = 4


@kernel
def _grey(frames: Any, out: Any, slot: int) -> None:
    count, channels, height, width = frames.shape
    size = height * width
    for n in range(count):
        for i in range(0, size, LANES):
            value = simd.load_grey(frames, n * channels * size + i, channels, size, size - i)
            store_some(out, (2 * n + slot) * size + i, value, size - i)


@kernel
def _resize(images: Any, out: Any, first_gain: float, second_gain: float) -> None:
    height, width = images.shape[2:]
    new_height, new_width = out.shape[2:]
    stride = simd.padded(new_width)
    widened = simd.scratch(height * stride)
    for plane in range(2 * len(images)):
        gain = second_gain if plane % 2 else first_gain
        for x in range(0, new_width, LANES):
            source = clamp((simd.ramp() + (x + 0.5)) * (width / new_width) - 0.5, 0, width - 1)
            column = minimum(simd.floor(source), width - 2)
            for y in range(height):
                a, b = simd.gather_pairs(images, (plane * height + y) * width, 0, column, column)
                store(widened, y * stride + x, (a + (b - a) * (source - column)) * gain)
        for y in range(new_height):
            position = min(max((y + 0.5) * (height / new_height) - 0.5, 0.0), height - 1.0)
            row = int(position)
            for x in range(0, new_width, LANES):
                a, b = load(widened, row * stride + x), load(widened, min(row + 1, height - 1) * stride + x)
                store_some(out, (plane * new_height + y) * new_width + x, a + (b - a) * (position - row), new_width - x)


@helper
def _linearise(pairs: Any, n: int, state: Any, blend: Any) -> None:
    """Warp the second image by the flow, and fill the gradient, residual and weight planes."""
    height, width = pairs.shape[2:]
    stride = simd.padded(width)
    for y in range(height):
        for x in range(0, width, LANES):
            at = (y + 1) * _PLANES * stride + x
            to_x, to_y = simd.ramp() + x + load(state, at + _U * stride), y + load(state, at + _V * stride)
            warped = simd.bilinear(pairs, (2 * n + 1) * height * width, height, width, to_x, to_y)
            first = load_some(pairs, (2 * n * height + y) * width + x, width - x)
            store(blend, y * stride + x, first + warped)
            store(state, at + _RHO * stride, warped - first)
    for y in range(height):
        previous = simd.splat(blend[y * stride])
        for x in range(0, width, LANES):
            at, columns = (y + 1) * _PLANES * stride + x, simd.ramp() + x
            u, v = load(state, at + _U * stride), load(state, at + _V * stride)
            here = load(blend, y * stride + x)
            right = simd.right_neighbours(here, load(blend, y * stride + x + LANES))
            dx = if_less(columns, width - 1, right, here) - simd.left_neighbours(previous, here)
            dy = load(blend, min(y + 1, height - 1) * stride + x) - load(blend, max(y - 1, 0) * stride + x)
            previous = here
            # A pixel that has left the frame says nothing about the flow, and neither does padding.
            margin = minimum(minimum(columns + u, width - 1 - columns - u), minimum(y + v, height - 1 - y - v))
            scale = if_less(minimum(margin + 0.5, width - 1 - columns), 0, 0, 0.25)
            gx, gy = dx * scale, dy * scale
            store(state, at + _GX * stride, gx)
            store(state, at + _GY * stride, gy)
            store(state, at + _RHO * stride, load(state, at + _RHO * stride) - gx * u - gy * v)
            store(state, at + _WEIGHT * stride, -1 / (gx * gx + gy * gy + 1e-6))


@helper
def _dual(state: Any, at: int, stride: int, below: tuple[Any, Any], edge: Any, dual_step: Any) -> None:
    """Update the dual planes at one vector, given the flow one row down."""
    u, v = load(state, at + _U * stride), load(state, at + _V * stride)
    ux = (simd.right_neighbours(u, load(state, at + _U * stride + LANES)) - u) * edge
    vx = (simd.right_neighbours(v, load(state, at + _V * stride + LANES)) - v) * edge
    uy, vy = (below[0] - u) * dual_step, (below[1] - v) * dual_step
    # The small constant keeps squares out of the denormal range, where some processors are very slow.
    u_norm = 1 + simd.sqrt(1e-20 + ux * ux + uy * uy)
    v_norm = 1 + simd.sqrt(1e-20 + vx * vx + vy * vy)
    both = 1 / (u_norm * v_norm)
    u_scale, v_scale = both * v_norm, both * u_norm
    store(state, at + _PUX * stride, (load(state, at + _PUX * stride) + ux) * u_scale)
    store(state, at + _PUY * stride, (load(state, at + _PUY * stride) + uy) * u_scale)
    store(state, at + _PVX * stride, (load(state, at + _PVX * stride) + vx) * v_scale)
    store(state, at + _PVY * stride, (load(state, at + _PVY * stride) + vy) * v_scale)


@helper
def _sweep_row(state: Any, y: int, height: int, stride: int, edges: Any, steps: tuple[Any, Any, Any]) -> None:
    """One iteration's primal update of row y and dual update of row y - 1. It takes y up to `height`."""
    reach, theta, dual_step = steps
    pitch = _PLANES * stride
    if y == height:
        for x in range(0, stride, LANES):
            at = y * pitch + x
            same = load(state, at + _U * stride), load(state, at + _V * stride)
            _dual(state, at, stride, same, load(edges, x), dual_step)
        return
    last_pux = last_pvx = simd.splat(0)
    for x in range(0, stride, LANES):
        at = (y + 1) * pitch + x
        u, v = load(state, at + _U * stride), load(state, at + _V * stride)
        gx, gy = load(state, at + _GX * stride), load(state, at + _GY * stride)
        rho = load(state, at + _RHO * stride) + gx * u + gy * v
        pull = clamp(rho * load(state, at + _WEIGHT * stride), 0 - reach, reach)
        pux, pvx = load(state, at + _PUX * stride), load(state, at + _PVX * stride)
        div_u = load(state, at + _PUY * stride) - load(state, at - pitch + _PUY * stride)
        div_v = load(state, at + _PVY * stride) - load(state, at - pitch + _PVY * stride)
        u = u + pull * gx + theta * (pux - simd.left_neighbours(last_pux, pux) + div_u)
        v = v + pull * gy + theta * (pvx - simd.left_neighbours(last_pvx, pvx) + div_v)
        last_pux, last_pvx = pux, pvx
        store(state, at + _U * stride, u)
        store(state, at + _V * stride, v)
        if y > 0:
            _dual(state, at - pitch, stride, (u, v), load(edges, x), dual_step)


@helper
def _middle(a: Any, b: Any, c: Any) -> Any:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@helper
def _sorted_row(source: Any, row: int, x: int, width: int) -> tuple[Any, Any, Any]:
    """The least, middle and greatest of each pixel and its two neighbours in a row."""
    b = load(source, row + x)
    a = simd.left_neighbours(load(source, row + x - LANES) if x else simd.splat(source[row]), b)
    c = if_less(simd.ramp() + x, width - 1, simd.right_neighbours(b, load(source, row + x + LANES)), b)
    return minimum(minimum(a, b), c), _middle(a, b, c), maximum(maximum(a, b), c)


@helper
def _median(state: Any, plane: int, height: int, width: int, copy: Any) -> None:
    """A 3x3 median of one plane, in place, with the border repeated."""
    stride = simd.padded(width)
    for y in range(height):
        for x in range(0, width, LANES):
            store(copy, y * stride + x, load(state, ((y + 1) * _PLANES + plane) * stride + x))
    for band in range(0, height, LANES):
        for x in range(0, width, LANES):
            a, b = _sorted_row(copy, max(band - 1, 0) * stride, x, width), _sorted_row(copy, band * stride, x, width)
            for y in range(band, min(band + LANES, height)):
                c = _sorted_row(copy, min(y + 1, height - 1) * stride, x, width)
                low, high = maximum(maximum(a[0], b[0]), c[0]), minimum(minimum(a[2], b[2]), c[2])
                store(state, ((y + 1) * _PLANES + plane) * stride + x, _middle(low, _middle(a[1], b[1], c[1]), high))
                a, b = b, c


@kernel
def _refine(pairs: Any, flow: Any, warps: int, iterations: int, reach: float, theta: float, dual_step: float) -> None:
    count, _, height, width = pairs.shape
    stride = simd.padded(width)
    state = simd.scratch((height + 2) * _PLANES * stride)
    spare = simd.scratch(height * stride + LANES)
    edges = simd.scratch(stride)
    edges[: width - 1] = dual_step
    steps = simd.splat(reach), simd.splat(theta), simd.splat(dual_step)
    for n in range(count):
        for y in range(height):
            for plane in range(_GX):
                for x in range(0, width, LANES):
                    at = ((2 * n + plane) * height + y) * width + x
                    value = load_some(flow, at, width - x) if plane <= _V else simd.splat(0)
                    store(state, ((y + 1) * _PLANES + plane) * stride + x, value)
        for _ in range(warps):
            _linearise(pairs, n, state, spare)
            for done in range(0, iterations, _WAVE):
                wave = min(_WAVE, iterations - done)
                for front in range(height + 2 * wave - 1):
                    for y in range(front, front - 2 * wave, -2):
                        if 0 <= y <= height:
                            _sweep_row(state, y, height, stride, edges, steps)
            for plane in range(2):
                _median(state, plane, height, width, spare)
        for y in range(height):
            for plane in range(2):
                for x in range(0, width, LANES):
                    value = load(state, ((y + 1) * _PLANES + plane) * stride + x)
                    store_some(flow, ((2 * n + plane) * height + y) * width + x, value, width - x)


def grey_pairs(first: Tensor, second: Tensor) -> Tensor:
    """The grey levels of two uint8 (N, 1 or 3, H, W) tensors, as two channels."""
    pairs = first.new_empty((len(first), 2, *first.shape[2:]), dtype=torch.float32)
    for slot, frames in enumerate((first, second)):
        _grey(frames.numpy(), pairs.numpy(), slot)
    return pairs


def resize(images: Tensor, height: int, width: int, first_gain: float, second_gain: float) -> Tensor:
    """Bilinear resampling, with each of the two channels multiplied by its gain."""
    out = images.new_empty((len(images), 2, height, width))
    _resize(images.numpy(), out.numpy(), first_gain, second_gain)
    return out


def refine(pairs: Tensor, flow: Tensor, warps: int, iterations: int, *steps: float) -> Tensor:
    """Improve `flow` on one pyramid level. `steps` are lambda * theta, theta and tau / theta."""
    _refine(pairs.numpy(), flow.numpy(), warps, iterations, *map(float, steps))
    return flow
