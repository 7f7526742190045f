"""The steps of `blobs` in batched torch. They use no convolution or matrix product, so TF32 cannot touch them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from streamvid.ops.backend import upload
from streamvid.ops.features.found import quantise


def shrink(images: Tensor, factor: int) -> Tensor:
    """(N, 1 or 3, H, W) to grey float (N, H // factor, W // factor): box-averaged, then blurred by [1, 2, 1]."""
    grey = images[:, 0].float() if images.shape[1] == 1 else images[:, 0] * 0.299
    if images.shape[1] == 3:
        grey.add_(images[:, 1], alpha=0.587).add_(images[:, 2], alpha=0.114)
    padded = F.pad(F.avg_pool2d(grey[:, None], factor), (1, 1, 1, 1), mode="replicate")[:, 0]
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def strongest_blobs(level: Tensor, cell: int, least: float) -> tuple[Tensor, Tensor]:
    """Each cell's peak of the Hessian's determinant, (N, K, 2), and whether it is a true, strong peak, (N, K)."""
    _, height, width = level.shape

    def at(y: int, x: int) -> Tensor:
        return level[:, 2 + y : height - 2 + y, 2 + x : width - 2 + x]

    twice = 2 * at(0, 0)
    mixed = (at(2, 2) + at(-2, -2) - at(2, -2) - at(-2, 2)) / 4
    response = (at(0, 2) + at(0, -2) - twice) * (at(2, 0) + at(-2, 0) - twice) - mixed * mixed
    _, best = F.max_pool2d(response[:, None, 1:-1, 1:-1], cell, ceil_mode=True, return_indices=True)
    y, x = best.flatten(1) // (width - 6) + 1, best.flatten(1) % (width - 6) + 1
    peak, left, right, up, down = (
        response.flatten(1).gather(1, (y + dy) * (width - 4) + x + dx)
        for dy, dx in [(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)]
    )
    found = (peak > least) & (peak >= torch.stack([left, right, up, down]).amax(0))
    shifts = [
        0.5 * (after - before) / (2 * peak - before - after + 1e-9) for before, after in [(left, right), (up, down)]
    ]
    return torch.stack([x + 2 + shifts[0], y + 2 + shifts[1]], -1).where(found[..., None], 0), found


def describe(level: Tensor, places: Tensor, found: Tensor, ring: np.ndarray, patch: np.ndarray) -> Tensor:
    """Descriptors (N, K, D): weighted patches, less their mean, turned to face their ring's brighter side."""
    _, height, width = level.shape
    (ring_x, ring_y), (patch_x, patch_y, weights) = upload(ring, level.device), upload(patch, level.device)

    def sample(dx: Tensor, dy: Tensor) -> Tensor:
        x, y = (2 * (places[..., :1] + dx) + 1) / width - 1, (2 * (places[..., 1:] + dy) + 1) / height - 1
        return F.grid_sample(level[:, None], torch.stack([x, y], -1), padding_mode="border", align_corners=False)[:, 0]

    around = sample(ring_x, ring_y)
    angle = torch.atan2((around * ring_y).sum(-1, True), (around * ring_x).sum(-1, True))
    cos, sin = angle.cos(), angle.sin()
    values = sample(patch_x * cos - patch_y * sin, patch_x * sin + patch_y * cos)
    return quantise((values - (values * weights).sum(-1, True) / weights.sum()) * weights * found[..., None])
