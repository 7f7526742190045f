"""Mutual nearest neighbours, for any kind of feature."""

from typing import NamedTuple

import torch
from torch import Tensor

from streamvid.errors import InputError, require_type
from streamvid.ops import dispatch
from streamvid.ops.motion.features import Features
from streamvid.ops.motion.features.found import LENGTH
from streamvid.ops.motion.matching import cpu, cuda

_KEPT = 384


class Matches(NamedTuple):
    """Pairs of points, the least ambiguous first. The valid ones come before the rest.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> found = ops.detect_features(frames)
        >>> source, target, valid = ops.match_features(found, found)
        >>> torch.equal(source[valid], target[valid])
        True
    """

    source: Tensor  # float32 (N, M, 2)
    target: Tensor
    valid: Tensor  # bool (N, M)


def _descriptors(features: Features) -> Tensor:
    require_type(Features, "what detect_features returns", features=features)
    points, descriptors = features
    if descriptors.ndim != 3 or 0 in descriptors.shape[1:] or points.shape != (*descriptors.shape[:2], 2):
        raise InputError(
            f"Features must be (N, K, 2) and (N, K, D), not {tuple(points.shape)} and {tuple(descriptors.shape)}."
        )
    return descriptors.float().contiguous()


@dispatch.kernel_op
def match_features(source: Features, target: Features) -> Matches:
    """Match each source frame's features to those of its target frame.

    Args:
        source, target: From `detect_features`, for N frames each.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> matches = ops.match_features(ops.detect_features(frames[:2]), ops.detect_features(frames[1:]))
        >>> len(matches.valid)
        2
    """
    sources, targets = _descriptors(source), _descriptors(target)
    if len(sources) != len(targets) or sources.shape[2] != targets.shape[2]:
        raise InputError("Both sets of features need the same number of frames and the same kind of descriptor.")
    nearest, best, second, target_best = (cuda if dispatch.uses_cuda(sources) else cpu).nearest(sources, targets)
    mutual = (best > 0) & (best == target_best.gather(1, nearest))
    # Lowe's ratio of squared distances. Rounding lets a product slightly exceed the squared length.
    ceiling = 1.02 * LENGTH**2
    ratio = ((ceiling - best) / (ceiling - second)).where(mutual, torch.inf)
    order = ratio.argsort(stable=True)[:, :_KEPT]
    return Matches(
        source.points.gather(1, order[..., None].expand(-1, -1, 2)),
        target.points.gather(1, nearest.gather(1, order)[..., None].expand(-1, -1, 2)),
        mutual.gather(1, order),
    )
