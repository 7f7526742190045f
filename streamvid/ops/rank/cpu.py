"""Rank pooling's steps in Numba. `frames` is (M, D), and each row of `windows` (N, T) picks T of them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, load, store
from streamvid._kernels.threads import in_threads

_TILE = 512  # Pixels prepared at a time, so that a short window's tiles stay in the first-level cache.


@helper
def _prepare(frames: Any, window: Any, start: int, root: bool, tiles: Any) -> None:
    """Write the window's prepared frames, from pixel `start` on, to rows of `tiles`. Past the end they are 0."""
    size = frames.shape[1]
    sums, origins = len(window) * _TILE, (len(window) + 1) * _TILE
    for t in range(len(window)):
        at, share = window[t] * size + start, np.float32(1 / (t + 1))
        for i in range(0, _TILE, LANES):
            value = simd.load_some(frames, at + i, size - start - i)
            if t == 0:
                store(tiles, origins + i, simd.splat(0) if root else value)
            running = value - load(tiles, origins + i) + (load(tiles, sums + i) if t else simd.splat(0))
            store(tiles, sums + i, running)
            mean = running * share
            if root:
                mean = simd.sqrt(simd.maximum(mean, 0 - mean)) * simd.if_less(mean, 0, -1, 1)
            store(tiles, t * _TILE + i, mean)


@kernel
def _gram(frames: Any, windows: Any, root: bool, out: Any) -> None:
    length = windows.shape[1]
    tiles = simd.scratch((length + 2) * _TILE)
    first = 0 if root else 1  # Otherwise the first prepared frame is zero.
    for n in range(len(windows)):
        for start in range(0, frames.shape[1], _TILE):
            _prepare(frames, windows[n], start, root, tiles)
            for i in range(first, length):
                for j in range(first, i + 1):
                    even = odd = simd.splat(0)
                    for k in range(0, _TILE, 2 * LANES):
                        even += load(tiles, i * _TILE + k) * load(tiles, j * _TILE + k)
                        odd += load(tiles, i * _TILE + k + LANES) * load(tiles, j * _TILE + k + LANES)
                    out[n, i, j] += simd.total(even + odd)
                    out[n, j, i] = out[n, i, j]


@kernel
def _rank_svm(grams: Any, delta: float, tolerance: float, sweeps: int, out: Any) -> None:
    length = grams.shape[1]
    for n in range(len(grams)):
        gram, weights = grams[n], out[n]
        alphas, scores = np.zeros((length, length)), np.zeros(length)
        for _ in range(sweeps):
            worst = 0.0
            for gap in range(1, length):
                for j in range(length - gap):
                    i = j + gap
                    lack, alpha = 1 - (scores[i] - scores[j]), alphas[gap, j]
                    distance = gram[i, i] - 2 * gram[i, j] + gram[j, j]
                    if distance <= 1e-12 or (alpha == 0 and lack <= 0) or (alpha == delta and lack >= 0):
                        continue
                    worst = max(worst, abs(lack))
                    alphas[gap, j] = min(max(alpha + lack / distance, 0.0), delta)
                    step = alphas[gap, j] - alpha
                    weights[i] += step
                    weights[j] -= step
                    for t in range(length):
                        scores[t] += step * (gram[i, t] - gram[j, t])
            if worst < tolerance:
                break


@helper
def _stretch(image: Any, size: int) -> tuple[Any, Any, Any]:
    """(low, gain, offset) that map an image onto 0..255."""
    image[size:] = image[0]
    lows = highs = load(image, 0)
    for i in range(0, size, LANES):
        lows, highs = simd.minimum(lows, load(image, i)), simd.maximum(highs, load(image, i))
    low = high = image[0]
    for i in range(LANES):
        low, high = min(low, simd.lane(lows, i)), max(high, simd.lane(highs, i))
    return (float(low), 255.0 / (high - low), 0.0) if high > low else (0.0, 0.0, 128.0)


@kernel
def _combine(frames: Any, windows: Any, weights: Any, root: bool, out: Any) -> None:
    size, length = frames.shape[1], windows.shape[1]
    tiles, image = simd.scratch((length + 2) * _TILE), simd.scratch(size + _TILE)
    for n in range(len(windows)):
        for start in range(0, size, _TILE):
            _prepare(frames, windows[n], start, root, tiles)
            for i in range(0, _TILE, LANES):
                value = simd.splat(0)
                for t in range(length):
                    value += load(tiles, t * _TILE + i) * weights[n, t]
                store(image, start + i, value)
        low, gain, offset = _stretch(image, size) if out.itemsize == 1 else (0.0, 1.0, 0.0)
        for i in range(0, size, LANES):
            simd.store_some(out, n * size + i, (load(image, i) - low) * gain + offset, size - i)


def gram(frames: Tensor, windows: Tensor, root: bool) -> Tensor:
    """The products of each window's prepared frames, float64 (N, T, T)."""
    out = np.zeros((*windows.shape, windows.shape[1]))
    in_threads(lambda part: _gram(frames.numpy(), windows.numpy()[part], root, out[part]), len(windows))
    return torch.from_numpy(out)


def rank_svm(grams: Tensor, delta: float, tolerance: float, sweeps: int) -> Tensor:
    """The frames' weights (N, T) in the ranking vector, by coordinate descent on the dual problem."""
    out = np.zeros(grams.shape[:2])
    in_threads(lambda part: _rank_svm(grams.numpy()[part], delta, tolerance, sweeps, out[part]), len(grams))
    return torch.from_numpy(out)


def solve(systems: Tensor, targets: Tensor) -> Tensor:
    """Through NumPy, since torch would wake its threads, which then spin and slow ours."""
    return torch.from_numpy(np.linalg.solve(systems.numpy(), targets.numpy()))


def combine(frames: Tensor, windows: Tensor, weights: Tensor, root: bool, out: Tensor) -> None:
    """Write the weighted sums to `out` (N, D), each stretched to 0..255 if that is uint8."""

    def work(part: slice) -> None:
        _combine(frames.numpy(), windows.numpy()[part], weights.numpy()[part], root, out.numpy()[part])

    in_threads(work, len(windows))
