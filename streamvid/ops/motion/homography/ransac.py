"""RANSAC for a batch of problems at once: a fixed set of samples, then reweighted least squares."""

from typing import NamedTuple

import torch
from torch import Tensor

from streamvid.errors import InputError, require_type
from streamvid.ops import checks, dispatch
from streamvid.ops.motion.homography import cpu, cuda
from streamvid.ops.motion.homography.rules import Rules
from streamvid.ops.motion.matching import Matches


class Homographies(NamedTuple):
    """float32 `matrices` (..., 3, 3), whether each is trusted (`ok`), and the share of the matches that it fits.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> ops.homographies_between(frames[None], [(0, 1)]).ok.shape
        torch.Size([1, 1])
    """

    matrices: Tensor  # float32 (N, 3, 3), from source pixels to target pixels; the identity where not ok.
    ok: Tensor  # bool (N,)
    inlier_share: Tensor  # float32 (N,): of the valid matches, those within 4 pixels.


@dispatch.kernel_op
def fit_homographies(matches: Matches, size: tuple[int, int]) -> Homographies:
    """Fit each row of matches between frames of `size` = (height, width).

    Args:
        matches: From `match_features`.
        size: A fit that distorts such a frame beyond belief is not trusted.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> found = ops.detect_features(frames)
        >>> ops.fit_homographies(ops.match_features(found, found), (96, 128)).matrices.shape
        torch.Size([3, 3, 3])
    """
    require_type(tuple, "what match_features returns", matches=matches)
    source, target, valid = matches
    if valid.ndim != 2 or not valid.shape[1] or not source.shape == target.shape == (*valid.shape, 2):
        shapes = ", ".join(str(tuple(part.shape)) for part in matches)
        raise InputError(f"Matches must be (N, M, 2), (N, M, 2) and (N, M) with M of at least 1, not {shapes}.")
    size = checks.height_and_width(size)
    matches = Matches(source.float().contiguous(), target.float().contiguous(), valid.bool().contiguous())
    kernels, rules, count = cuda if dispatch.uses_cuda(valid) else cpu, Rules.for_frames(*size), len(valid)
    new = matches.source.new_empty
    fits = Homographies(new((count, 3, 3)), new(count, dtype=torch.bool), new(count))
    kernels.refine(matches, kernels.choose(matches, rules), rules, fits)
    return fits
