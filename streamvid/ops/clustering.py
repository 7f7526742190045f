"""KMeans over points in time order."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from streamvid.errors import InputError, require_positive
from streamvid.ops import dispatch

_CPU_BLOCK, _CUDA_BLOCK = 1 << 19, 1 << 22  # Candidate chunks that are held at once.


class Clusters(NamedTuple):
    """What `kmeans` finds: `labels` (B, N), `centres` (B, k, D), `inertia` (B,), and the clusters' `edges` (B, k + 1).

    Example:
        >>> ops.kmeans(torch.tensor([[[0.0], [1], [9]]]), 2).edges
        tensor([[0, 2, 3]])
    """

    labels: Tensor  # int64 (B, N), rising from 0 to k - 1.
    centres: Tensor  # float32 (B, k, D)
    inertia: Tensor  # float32 (B,): the sum of squared distances to the centres.
    edges: Tensor  # int64 (B, k + 1): cluster c is the points from edges[c] up to edges[c + 1].


@dispatch.op
def kmeans(points: Tensor, k: int, *, min_size: int = 1) -> Clusters:
    """Split each sequence of `points` (B, N, D) into k contiguous clusters of `min_size` points or more.

    Contiguity lets dynamic programming find the least inertia exactly, so there are no restarts and no seed.
    Time grows with k * N * N. This is not a KMeans for unordered points.

    Args:
        points: Float.
        k: The clusters in each sequence.
        min_size: The fewest points in one.

    Raises:
        InputError: The points are too few, or have another shape.

    Example:
        >>> ops.kmeans(torch.tensor([[[0.0], [1], [9], [10], [11]]]), 2).labels
        tensor([[0, 0, 1, 1, 1]])
    """
    require_positive(k=k, min_size=min_size)
    if points.ndim != 3 or points.shape[1] < k * min_size:
        raise InputError(f"points must be (B, N, D) with N of at least {k * min_size}, not {tuple(points.shape)}.")
    count, length, _ = points.shape
    mean = points.double().mean(1, keepdim=True)
    centred = points - mean
    sums = F.pad(centred.cumsum(1), (0, 0, 1, 0))
    norms, places = sums.square().sum(2), torch.arange(length + 1, device=points.device)
    # Inertia is a constant less the clusters' gains, each |its sum|^2 / its size. best[c][j] is the greatest gain
    # of the first j points in c clusters, and starts[c][j] is where the last of those starts.
    best = sums.new_full((k + 1, count, length + 1), -torch.inf)
    best[0, :, 0] = 0
    starts = places.new_zeros((k + 1, count, length + 1))
    step = max((_CUDA_BLOCK if dispatch.uses_cuda(points) else _CPU_BLOCK) // (max(count, 1) * (length + 1)), 1)
    for first in range(0, length + 1, step):
        ends, begins = slice(first, first + step), slice(0, first + step)
        sizes = (places[ends, None] - places[begins]).double()
        gains = torch.baddbmm(norms[:, ends, None], sums[:, ends], sums[:, begins].mT, alpha=-2).add_(
            norms[:, None, begins]
        )
        gains = torch.addcdiv(
            torch.zeros_like(sizes).masked_fill_(sizes < min_size, -torch.inf), gains, sizes.clamp_min(1), out=gains
        )
        best[1, :, ends] = gains[..., 0]
        for c in range(2, k + 1):
            rows = slice(-1, None) if c == k else slice(None)  # The last cluster ends with the last point.
            best[c, :, ends][:, rows], starts[c, :, ends][:, rows] = (
                gains[:, rows] + best[c - 1, :, None, begins]
            ).max(2)
    edge_list = [places.new_full((count, 1), length)]
    for c in range(k, 0, -1):
        edge_list.insert(0, starts[c].gather(1, edge_list[0]))
    edges = torch.cat(edge_list, 1)
    labels = (places[:-1, None] >= edges[:, None, 1:-1]).sum(2)
    centres = sums.take_along_dim(edges[..., None], 1).diff(dim=1) / edges.diff()[..., None]
    inertia = (centred - centres.take_along_dim(labels[..., None], 1)).square().sum((1, 2))
    return Clusters(labels, (centres + mean).float(), inertia.float(), edges)
