"""Mutual nearest neighbours, for any kind of feature."""

from typing import NamedTuple

import torch
from torch import Tensor

from streamvid.ops import backend
from streamvid.ops.features import Features
from streamvid.ops.features.found import LENGTH
from streamvid.ops.matching import cpu

_KEPT = 384


class Matches(NamedTuple):
    """Pairs of points, the least ambiguous first. The valid ones come before the rest."""

    source: Tensor  # float32 (N, M, 2)
    target: Tensor
    valid: Tensor  # bool (N, M)


def _nearest(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each source: the nearest target, its product and the runner-up's. For each target: its best product.

    Products below 0 count as 0.
    """
    products = (source @ target.mT).clamp_min_(0)
    (best, nearest), target_best = products.max(2), products.amax(1)
    return nearest, best, products.scatter_(2, nearest[..., None], 0).amax(2), target_best


@backend.op
def match_features(source: Features, target: Features) -> Matches:
    """Match each source frame's features to those of its target frame."""
    if len(source.points) != len(target.points) or source.descriptors.shape[2] != target.descriptors.shape[2]:
        raise ValueError("Both sets of features need the same number of frames and the same kind of descriptor.")
    search = _nearest if backend.uses_cuda(source.points) else cpu.nearest
    nearest, best, second, target_best = search(source.descriptors.contiguous(), target.descriptors.contiguous())
    mutual = (best > 0) & (best == target_best.gather(1, nearest))
    # Lowe's ratio of squared distances. Rounding lets a product slightly exceed the squared length.
    ceiling = 1.02 * LENGTH**2
    ratio = ((ceiling - best) / (ceiling - second)).where(mutual, torch.inf)
    order = ratio.argsort(stable=True)[:, :_KEPT]
    return Matches(
        source.points.take_along_dim(order[..., None], 1),
        target.points.take_along_dim(nearest.gather(1, order)[..., None], 1),
        mutual.gather(1, order),
    )
