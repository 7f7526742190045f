"""The nearest-neighbour search on CUDA. It mirrors `cpu`; the kernel is in `nearest.cu`."""

import torch
from torch import Tensor

from streamvid.ops import cuda

_TILE = 128


def nearest(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    count, slots, size = source.shape
    index, best, second = (
        source.new_empty((count, slots), dtype=kind) for kind in (torch.int64, torch.float32, torch.float32)
    )
    results = index, best, second, target.new_zeros(target.shape[:2])
    arguments = source, target, *results, slots, target.shape[1], size
    macros = {"TILE": _TILE, "THREADS": (_TILE // 8) ** 2, "PACK": 4}
    cuda.launch("motion/matching/nearest.cu", "nearest", count * -(-slots // _TILE), *arguments, **macros)
    return results
