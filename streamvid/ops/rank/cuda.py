"""Rank pooling's steps on CUDA. The functions mirror those of `cpu`; the kernels are in `rank.cu`."""

import torch
from torch import Tensor

from streamvid.ops import cuda

_SOURCE = "rank/rank.cu"


def _macros(frames: Tensor, windows: Tensor, root: bool, bytes_out: bool) -> dict[str, int]:
    aligned = frames.shape[1] % 4 == 0 and frames.data_ptr() % (4 * frames.element_size()) == 0
    return {
        "LENGTH": windows.shape[1],
        "ROOT": root,
        "BYTES_IN": frames.dtype == torch.uint8,
        "BYTES_OUT": bytes_out,
        "PACK": 4 if aligned else 1,
    }


def gram(frames: Tensor, windows: Tensor, root: bool) -> Tensor:
    count, length = windows.shape
    out = frames.new_empty((count, length, length), dtype=torch.float64)
    macros = _macros(frames, windows, root, False)
    squares = -(-length // 8)
    cuda.launch(_SOURCE, "gram", count * squares**2, frames, windows, out, frames.shape[1] // macros["PACK"], **macros)
    return out


def rank_svm(grams: Tensor, delta: float, tolerance: float, sweeps: int) -> Tensor:
    count, length, _ = grams.shape
    out = grams.new_empty((count, length))
    arguments = grams, torch.zeros_like(grams), out, delta, tolerance, sweeps
    cuda.launch(_SOURCE, "rank_svm", count, *arguments, THREADS=32, **_macros(out, out, False, False))
    return out


def solve(systems: Tensor, targets: Tensor) -> Tensor:
    """Not by torch, whose solver for a batch of larger systems waits for the device."""
    joined, out = torch.cat([systems, targets], 2), systems.new_empty(targets.shape)
    cuda.launch(_SOURCE, "solve", len(out), joined, out, **_macros(out, out, False, False))
    return out


def combine(frames: Tensor, windows: Tensor, weights: Tensor, root: bool, out: Tensor) -> None:
    macros = _macros(frames, windows, root, out.dtype == torch.uint8)
    packs = frames.shape[1] // macros["PACK"]
    cuda.launch(_SOURCE, "combine", len(windows), frames, windows, weights, out, packs, **macros)
