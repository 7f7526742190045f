"""The nearest-neighbour search in Numba. It skips unused slots and never stores the matrix of products."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels import simd
from streamvid._kernels.jit import allocating_helper, helper, kernel
from streamvid._kernels.simd import LANES, load, maximum
from streamvid._kernels.threads import in_threads

_SOURCES, _TARGETS = 2 * LANES, 4  # Compared in one block of registers. Lanes are sources.


@allocating_helper
def _used(descriptors: Any) -> Any:
    count, size = descriptors.shape
    used = np.zeros(count, np.bool_)
    for slot in range(count):
        energy = simd.splat(0)
        for k in range(0, size, LANES):
            value = simd.load_some(descriptors, slot * size + k, size - k)
            energy += value * value
        used[slot] = simd.total(energy) > 0
    return np.flatnonzero(used)


@helper
def _update(state: tuple[Any, Any, Any], product: Any, slot: int) -> tuple[Any, Any, Any]:
    nearest, best, second = state
    return (
        simd.if_less(best, product, slot, nearest),
        maximum(best, product),
        maximum(second, simd.minimum(best, product)),
    )


@kernel
def _nearest(sources: Any, targets: Any, nearest: Any, best: Any, second: Any, target_best: Any) -> None:
    size = sources.shape[2]
    block, zero = simd.scratch(size * _SOURCES), simd.splat(0)
    for n in range(len(sources)):
        rows, columns = _used(sources[n]), _used(targets[n])
        packed = np.zeros((len(columns) + _TARGETS, size), np.float32)
        for j, column in enumerate(columns):
            for k in range(size):
                packed[j, k] = targets[n, column, k]
        column_best = simd.scratch(len(packed) * LANES)
        for first in range(0, len(rows), _SOURCES):
            for i in range(_SOURCES):
                row = rows[min(first + i, len(rows) - 1)]
                for k in range(size):
                    block[k * _SOURCES + i] = sources[n, row, k]
            low = high = zero, zero, zero
            for j in range(0, len(columns), _TARGETS):
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
                t0, t1, t2, t3 = packed[j], packed[j + 1], packed[j + 2], packed[j + 3]
                for k in range(size):
                    a, b = load(block, k * _SOURCES), load(block, k * _SOURCES + LANES)
                    a0, a1, a2, a3 = a0 + a * t0[k], a1 + a * t1[k], a2 + a * t2[k], a3 + a * t3[k]
                    b0, b1, b2, b3 = b0 + b * t0[k], b1 + b * t1[k], b2 + b * t2[k], b3 + b * t3[k]
                for column, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3)), j):
                    low, high = _update(low, a, column), _update(high, b, column)
                    simd.store(column_best, column * LANES, maximum(load(column_best, column * LANES), maximum(a, b)))
            for i in range(min(_SOURCES, len(rows) - first) if len(columns) else 0):
                state, row, lane = low if i < LANES else high, rows[first + i], i % LANES
                nearest[n, row] = columns[int(simd.lane(state[0], lane))]
                best[n, row], second[n, row] = simd.lane(state[1], lane), simd.lane(state[2], lane)
        for j, column in enumerate(columns):
            for lane in range(LANES):
                target_best[n, column] = max(target_best[n, column], column_best[j * LANES + lane])


def nearest(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each source: the nearest target, its product and the runner-up's. For each target: its best product.

    Products below 0 count as 0.
    """
    index, best, second = (
        torch.zeros(source.shape[:2], dtype=kind) for kind in (torch.int64, source.dtype, source.dtype)
    )
    results = index, best, second, target.new_zeros(target.shape[:2])
    in_threads(lambda part: _nearest(*(tensor.numpy()[part] for tensor in (source, target, *results))), len(source))
    return results
