"""TV-L1's steps on CUDA. The functions mirror those of `cpu`; the kernels are in `tvl1.cu`."""

import torch
from torch import Tensor

from streamvid.ops import cuda
from streamvid.ops.flow.rules import Calm, Choice, Level, Search

_TILE, _PATCH_WIDTH, _PATCH_HEIGHT = 64, 2, 4
# A launch runs this many iterations on an image of several tiles. More would spend the tile on its halo.
_HALO = 8
_SOURCE = "flow/tvl1.cu"
_SHAPE = {"TILE": _TILE, "PATCH_WIDTH": _PATCH_WIDTH, "PATCH_HEIGHT": _PATCH_HEIGHT}


def _per_pixel(name: str, images: int, pixels: int, *args: object) -> None:
    cuda.launch_per_pixel(_SOURCE, name, images, pixels, *args, **_SHAPE)


def _per_pair(name: str, pairs: Tensor, flow: Tensor, exposure: Tensor, *args: object) -> None:
    cuda.launch(_SOURCE, name, len(pairs), pairs, flow, exposure, *pairs.shape[2:], *args, **_SHAPE)


def _iterate(tiles: int, *args: object) -> None:
    cuda.launch(_SOURCE, "iterate", tiles, *args, THREADS=_TILE**2 // (_PATCH_WIDTH * _PATCH_HEIGHT), **_SHAPE)


def grey_pairs(first: Tensor, second: Tensor) -> Tensor:
    count, channels, height, width = first.shape
    pairs = first.new_empty((count, 2, height, width), dtype=torch.float32)
    for slot, frames in enumerate((first, second)):
        _per_pixel("grey", count, height * width, frames, pairs, slot, channels, height * width)
    return pairs


def _resample(name: str, images: Tensor, out: Tensor) -> Tensor:
    _per_pixel(name, 2 * len(images), out.shape[2] * out.shape[3], images, out, *images.shape[2:], *out.shape[2:])
    return out


def halve(pairs: Tensor) -> Tensor:
    count, _, height, width = pairs.shape
    return _resample("halve", pairs, pairs.new_empty((count, 2, (height + 1) // 2, (width + 1) // 2)))


def double(flow: Tensor, height: int, width: int, into: Tensor | None) -> Tensor:
    return _resample("enlarge", flow, flow.new_empty((len(flow), 2, height, width)) if into is None else into)


def start(pairs: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    flow, exposure = torch.empty_like(pairs), pairs.new_empty((len(pairs), 3))
    _per_pair("start", pairs, flow, exposure, *search)
    return flow, exposure


def refine(pairs: Tensor, flow: Tensor, exposure: Tensor, level: Level) -> Tensor:
    count, _, height, width = pairs.shape
    down, across = (max(1, -(-(side - 2 * _HALO) // (_TILE - 2 * _HALO))) for side in (height, width))
    per_launch = level.iterations if down == across == 1 else _HALO
    mixed, terms = torch.empty_like(pairs), pairs.new_empty((count, 3, height, width))
    dual = pairs.new_empty((count, 4, height, width))
    # A tile reads its neighbours' pixels, so each launch writes to a second copy.
    next_flow, next_dual = torch.empty_like(flow), torch.empty_like(dual)
    for _ in range(level.warps):
        if level.outlier:
            _per_pair("expose", pairs, flow, exposure, level.outlier)
        _per_pixel("warp", count, height * width, pairs, flow, exposure, mixed, height, width)
        if level.radius:
            for name in "sum_columns", "subtract_means":  # The spare flow holds the sums meanwhile.
                _per_pixel(name, 2 * count, height * width, mixed, next_flow, height, width, level.radius)
        _per_pixel("linearise", count, height * width, mixed, flow, terms, height, width)
        for done in range(0, level.iterations, per_launch):
            schedule = (down, across, _HALO, done, min(per_launch, level.iterations - done))
            steps = level.reach, level.theta, level.tau
            _iterate(count * down * across, terms, flow, dual, next_flow, next_dual, height, width, *schedule, *steps)
            flow, next_flow, dual, next_dual = next_flow, flow, next_dual, dual
        _per_pixel("median", 2 * count, height * width, flow, next_flow, height, width)
        flow, next_flow = next_flow, flow
    return flow


def choose(pairs: Tensor, flow: Tensor, exposure: Tensor, rival: Tensor, rule: Choice) -> None:
    _per_pair("choose", pairs, flow, exposure, rival, *rule)


def calm(pairs: Tensor, flow: Tensor, exposure: Tensor, rule: Calm) -> None:
    _per_pair("calm", pairs, flow, exposure, *rule)


def finish(flow: Tensor, out: Tensor) -> None:
    if flow is not out:
        out.copy_(flow)
