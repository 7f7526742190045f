"""The steps of `blobs` in Numba."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, load, load_some
from streamvid.ops.motion.features.found import LARGEST, LENGTH, Features
from streamvid.ops.motion.features.grid import PATCH, RING, Grid


@helper
def _grey(images: Any, n: int, y: int, x: int) -> Any:
    _, channels, height, width = images.shape
    return simd.load_grey(images, (n * channels * height + y) * width + x, channels, height * width, width - x)


@helper
def _shrink_row(images: Any, n: int, y: int, factor: int, width: int, line: Any) -> None:
    """Write a box-averaged row to `line`, between repeats of its ends."""
    for x in range(0, width, LANES):
        value = _grey(images, n, factor * y, factor * x)
        if factor == 2:
            right = _grey(images, n, 2 * y, 2 * x + LANES) + _grey(images, n, 2 * y + 1, 2 * x + LANES)
            value = simd.pair_sums(value + _grey(images, n, 2 * y + 1, 2 * x), right) * 0.25
        simd.store(line, x + 1, value)
    line[0], line[width + 1] = line[1], line[width]


@kernel
def _shrink(images: Any, factor: int, out: Any) -> None:
    _, height, width = out.shape
    stride = simd.padded(width)
    line, blurred = simd.scratch(stride + LANES), simd.scratch(3 * stride)  # The last three rows, blurred along x.
    for n in range(len(images)):
        for y in range(height + 1):
            if y < height:
                _shrink_row(images, n, y, factor, width, line)
                for x in range(0, width, LANES):
                    simd.store(blurred, y % 3 * stride + x, load(line, x) + 2 * load(line, x + 1) + load(line, x + 2))
            above, here, below = max(y - 2, 0) % 3 * stride, (y - 1) % 3 * stride, min(y, height - 1) % 3 * stride
            for x in range(0, width if y else 0, LANES):
                value = load(blurred, above + x) + 2 * load(blurred, here + x) + load(blurred, below + x)
                simd.store_some(out, (n * height + y - 1) * width + x, value * 0.0625, width - x)


@helper
def _peak_shift(before: Any, peak: Any, after: Any) -> Any:
    return 0.5 * (after - before) / (2 * peak - before - after + 1e-9)


@kernel
def _strongest_blobs(level: Any, cell: int, least: float, places: Any, found: Any) -> None:
    count, height, width = level.shape
    stride = simd.padded(width)
    response, peaks, rows = simd.scratch(height * stride), simd.scratch(stride + LANES), simd.scratch(stride + LANES)
    for n in range(count):
        for y in range(2, height - 2):
            for x in range(2, width - 2, LANES):
                at, room, down = (n * height + y) * width + x, width - 2 - x, 2 * width
                twice = 2 * load_some(level, at, room)
                xx = load_some(level, at + 2, room) + load_some(level, at - 2, room) - twice
                yy = load_some(level, at + down, room) + load_some(level, at - down, room) - twice
                xy = load_some(level, at + down + 2, room) + load_some(level, at - down - 2, room)
                xy = (xy - load_some(level, at + down - 2, room) - load_some(level, at - down + 2, room)) / 4
                simd.store(response, y * stride + x, xx * yy - xy * xy)
        slot = 0
        for top in range(3, height - 3, cell):
            for x in range(0, width, LANES):
                best, row = load(response, top * stride + x), simd.splat(top)
                for y in range(top + 1, min(top + cell, height - 3)):
                    value = load(response, y * stride + x)
                    best, row = simd.maximum(value, best), simd.if_less(best, value, y, row)
                simd.store(peaks, x, best)
                simd.store(rows, x, row)
            for left in range(3, width - 3, cell):
                x = left
                for other in range(left + 1, min(left + cell, width - 3)):
                    x = other if peaks[other] > peaks[x] else x
                peak, at = peaks[x], int(rows[x]) * stride + x
                west, east, north, south = (
                    response[at - 1],
                    response[at + 1],
                    response[at - stride],
                    response[at + stride],
                )
                if peak > least and peak >= max(west, east, north, south):
                    found[n, slot] = True
                    places[n, slot, 0] = x + _peak_shift(west, peak, east)
                    places[n, slot, 1] = rows[x] + _peak_shift(north, peak, south)
                slot += 1


@kernel
def _describe(level: Any, places: Any, found: Any, ring: Any, patch: Any, out: Any, first_slot: int) -> None:
    """Lanes are keypoints."""
    count, height, width = level.shape
    size, total_weight = patch.shape[1], patch[2].sum()
    stride = simd.padded(len(found[0]))
    centres, values, turned = simd.scratch(2 * stride), simd.scratch(simd.padded(size) * LANES), simd.scratch(LANES**2)
    for n in range(count):
        slots, start = np.flatnonzero(found[n]), n * height * width
        for i, slot in enumerate(slots):
            centres[i], centres[stride + i] = places[n, slot, 0], places[n, slot, 1]
        for first in range(0, len(slots), LANES):
            x, y = load(centres, first), load(centres, stride + first)
            cos, sin = simd.splat(1e-12), simd.splat(0)
            for k in range(ring.shape[1]):
                value = simd.bilinear(level, start, height, width, x + ring[0, k], y + ring[1, k])
                cos, sin = cos + value * ring[0, k], sin + value * ring[1, k]
            norm = simd.sqrt(cos * cos + sin * sin + 1e-24)
            cos, sin, mean, energy = cos / norm, sin / norm, simd.splat(0), simd.splat(1e-24)
            for k in range(size):
                dx, dy = patch[0, k] * cos - patch[1, k] * sin, patch[0, k] * sin + patch[1, k] * cos
                value = simd.bilinear(level, start, height, width, x + dx, y + dy)
                simd.store(values, k * LANES, value)
                mean += value * (patch[2, k] / total_weight)
            for k in range(size):
                value = (load(values, k * LANES) - mean) * patch[2, k]
                simd.store(values, k * LANES, value)
                energy += value * value
            gain = LENGTH / simd.sqrt(energy)
            for k in range(size):
                simd.store(
                    values, k * LANES, simd.clamp(simd.floor(load(values, k * LANES) * gain + 0.5), -LARGEST, LARGEST)
                )
            for k in range(0, size, LANES):
                simd.transpose(values, k * LANES, LANES, turned, 0, LANES)
                for i in range(min(LANES, len(slots) - first)):
                    slot = n * out.shape[1] + first_slot + slots[first + i]
                    simd.store_some(out, slot * size + k, load(turned, i * LANES), size - k)


def shrink(images: Tensor, factor: int) -> Tensor:
    """(N, 1 or 3, H, W) to grey float (N, H // factor, W // factor): box-averaged, then blurred by [1, 2, 1]."""
    out = np.empty((len(images), images.shape[2] // factor, images.shape[3] // factor), np.float32)
    _shrink(images.numpy(), factor, out)
    return torch.from_numpy(out)


def find(level: Tensor, half: Tensor, grid: Grid, least: float, out: Features) -> None:
    """Fill the grid's slots with each cell's peak of the Hessian's determinant, if it is a true peak above `least`.

    Its descriptor is a weighted patch of the level's `half`, less its mean, turned to face its ring's brighter side.
    """
    shape, descriptors = (len(level), grid.down * grid.across), out.descriptors.numpy()
    places, found = np.zeros((*shape, 2), np.float32), np.zeros(shape, bool)
    _strongest_blobs(level.numpy(), grid.cell, least, places, found)
    out.points.numpy()[:, grid.slots] = (places + 0.5) * grid.scale - 0.5
    descriptors[:, grid.slots] = 0
    _describe(half.numpy(), (places + 0.5) / 2 - 0.5, found, RING, PATCH, descriptors, grid.first)
