"""Scoring RANSAC's candidates in Numba."""

from typing import Any

import torch
from torch import Tensor

from streamvid import simd
from streamvid.jit import kernel
from streamvid.ops.backend import in_threads
from streamvid.simd import LANES, load_some, maximum


@kernel
def _scores(
    candidates: Any, pairs: Any, counts: Any, tight: float, loose: float, start: int, stop: int, out: Any
) -> None:
    """Lanes are candidates."""
    plane, samples = out.size, out.shape[1]
    for n in range(start, stop):
        for first in range(0, samples, LANES):
            at, room = n * samples + first, samples - first
            h0, h1 = load_some(candidates, at, room), load_some(candidates, at + plane, room)
            h2, h3 = load_some(candidates, at + 2 * plane, room), load_some(candidates, at + 3 * plane, room)
            h4, h5 = load_some(candidates, at + 4 * plane, room), load_some(candidates, at + 5 * plane, room)
            h6, h7 = load_some(candidates, at + 6 * plane, room), load_some(candidates, at + 7 * plane, room)
            support = simd.splat(0)
            for m in range(counts[n]):
                x, y = pairs[0, n, m], pairs[1, n, m]
                scale = 1 / (h6 * x + h7 * y + 1)
                dx, dy = (
                    (h0 * x + h1 * y + h2) * scale - pairs[2, n, m],
                    (h3 * x + h4 * y + h5) * scale - pairs[3, n, m],
                )
                error = dx * dx + dy * dy
                support += maximum(1 - error * tight**-2, 0) + maximum(1 - error * loose**-2, 0)
            simd.store_some(out, at, support, room)


def scores(candidates: Tensor, pairs: Tensor, counts: Tensor, tight: float, loose: float) -> Tensor:
    """As `ransac._scores`."""
    out = torch.empty(candidates.shape[1:], dtype=torch.float32)
    arrays = candidates.numpy(), pairs.numpy(), counts.numpy()
    in_threads(lambda part: _scores(*arrays, tight, loose, part.start, part.stop, out.numpy()), len(out))
    return out
