"""TV-L1's steps on CUDA. The functions mirror those of `cpu`; the kernels are in `tvl1.cu`."""

import torch
from torch import Tensor

from streamvid.ops import cuda

_TILE, _PATCH_WIDTH, _PATCH_HEIGHT = 64, 2, 4
# A launch runs this many iterations on an image of several tiles. More would spend the tile on its halo.
_HALO = 8
_SOURCE = "flow/tvl1.cu"
_SHAPE = {"TILE": _TILE, "PATCH_WIDTH": _PATCH_WIDTH, "PATCH_HEIGHT": _PATCH_HEIGHT}


def _per_pixel(name: str, images: int, pixels: int, *args: object) -> None:
    cuda.launch_per_pixel(_SOURCE, name, images, pixels, *args, **_SHAPE)


def _iterate(tiles: int, *args: object) -> None:
    cuda.launch(_SOURCE, "iterate", tiles, *args, THREADS=_TILE**2 // (_PATCH_WIDTH * _PATCH_HEIGHT), **_SHAPE)


def grey_pairs(first: Tensor, second: Tensor) -> Tensor:
    count, channels, height, width = first.shape
    pairs = first.new_empty((count, 2, height, width), dtype=torch.float32)
    for slot, frames in enumerate((first, second)):
        _per_pixel("grey", count, height * width, frames, pairs, slot, channels, height * width)
    return pairs


def resize(images: Tensor, height: int, width: int, first_gain: float, second_gain: float) -> Tensor:
    out = images.new_empty((len(images), 2, height, width))
    sizes = (*images.shape[2:], height, width)
    _per_pixel("resize", 2 * len(images), height * width, images, out, *sizes, first_gain, second_gain)
    return out


def refine(pairs: Tensor, flow: Tensor, warps: int, iterations: int, *steps: float) -> Tensor:
    count, _, height, width = pairs.shape
    down, across = (max(1, -(-(side - 2 * _HALO) // (_TILE - 2 * _HALO))) for side in (height, width))
    per_launch = iterations if down == across == 1 else _HALO
    blend, terms = pairs.new_empty((count, height, width)), pairs.new_empty((count, 3, height, width))
    dual = pairs.new_zeros((count, 4, height, width))
    # A tile reads its neighbours' pixels, so each launch writes to a second copy.
    next_flow, next_dual = torch.empty_like(flow), torch.empty_like(dual)
    for _ in range(warps):
        _per_pixel("warp", count, height * width, pairs, flow, blend, height, width)
        _per_pixel("linearise", count, height * width, pairs, flow, blend, terms, height, width)
        for done in range(0, iterations, per_launch):
            schedule = (down, across, _HALO, min(per_launch, iterations - done), *map(float, steps))
            _iterate(count * down * across, terms, flow, dual, next_flow, next_dual, height, width, *schedule)
            flow, next_flow, dual, next_dual = next_flow, flow, next_dual, dual
        _per_pixel("median", 2 * count, height * width, flow, next_flow, height, width)
        flow, next_flow = next_flow, flow
    return flow
