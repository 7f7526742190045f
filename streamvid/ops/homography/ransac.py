"""RANSAC for a batch of problems at once: a fixed set of samples, then reweighted least squares."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from streamvid.ops import backend
from streamvid.ops.homography import cpu
from streamvid.ops.matching import Matches

# Distances are in pixels of a frame with a short side of 256, and grow with larger frames.
_TIGHT, _LOOSE = 2.0, 8.0  # A sample is scored at both, so that it neither splits a plane nor merges two motions.
_INLIER, _REACH = 4.0, 12.0
_NOISE = (0.15, 1.0, 5.0)  # The least, first and greatest scale of the refinement's weights.
_TILT = 0.12  # The prior spread of the perspective terms, which tames a fit to a few matches in one corner.
_REFINEMENTS = 7
_LEAST_INLIERS, _LEAST_SHARE = 10, 0.08
_MOST_STRETCH = 4.0  # Of the frame's local size, anywhere in it. More is taken for a wild fit.

# Four matches for each sample, as shares of the valid matches. As in PROSAC, early samples keep to the best
# matches. The table is fixed, so a result depends on nothing but its own frames.
_SAMPLES = np.random.RandomState(0).random_sample((384, 4)) * np.linspace(0.08, 1, 384)[:, None]


class Homographies(NamedTuple):
    matrices: Tensor  # float32 (N, 3, 3), from source pixels to target pixels; the identity where not ok.
    ok: Tensor  # bool (N,)
    inlier_share: Tensor  # float32 (N,): of the valid matches, those within 4 pixels.


def _through_four(source: Tensor, target: Tensor) -> Tensor:
    """The homographies (9, ...) through four pairs of points (2, 4, ...), by their projective coordinates."""

    def lines_and_weights(points: Tensor) -> tuple[Tensor, Tensor]:
        (x, y), (next_x, next_y) = points[:, :3].roll(-1, 1), points[:, :3].roll(-2, 1)
        lines = torch.stack([y - next_y, next_x - x, x * next_y - y * next_x])
        return lines, lines[0] * points[0, 3] + lines[1] * points[1, 3] + lines[2]

    (lines, below), (_, above) = lines_and_weights(source), lines_and_weights(target)
    corners = torch.cat([target[:, :3], torch.ones_like(target[:1, :3])]) * (above / below)
    matrices = (corners[:, None] * lines).sum(2).flatten(0, 1)
    return matrices / matrices[8]


def _squared_errors(h: Tensor, pairs: Tensor) -> Tensor:
    """Of matrices (9, ...) on matches (4, ...), broadcast against each other. NaN becomes infinite."""
    x, y, to_x, to_y = pairs
    w = (h[6] * x).addcmul_(h[7], y).add_(h[8])
    dx, dy = ((h[i] * x).addcmul_(h[i + 1], y).add_(h[i + 2]).div_(w).sub_(to) for i, to in ((0, to_x), (3, to_y)))
    return dx.square_().addcmul_(dy, dy).nan_to_num_(torch.inf, torch.inf)


def _scores(candidates: Tensor, pairs: Tensor, counts: Tensor, tight: float, loose: float) -> Tensor:
    """The support (N, S) of candidates (9, N, S) among each problem's first `counts` matches (4, N, M)."""
    errors = _squared_errors(candidates[..., None], pairs[:, :, None])
    support = (1 - errors / tight**2).clamp_min_(0) + (1 - errors / loose**2).clamp_min_(0)
    return support.mul_(torch.arange(pairs.shape[2], device=pairs.device) < counts[:, None, None]).sum(2)


def _refine(h: Tensor, pairs: Tensor, valid: Tensor, pixel: float) -> Tensor:
    """Improve matrices (9, N). The weights' scale follows the residuals, so sharp frames are fitted tightly."""
    x, y, to_x, to_y = pairs
    # The normal equations of the linear fit hold only products of these two sets of terms.
    outer = torch.stack([x * x, x * y, x, y * y, y, torch.ones_like(x)], 2)
    factors = torch.stack([torch.ones_like(x), -to_x, -to_y, to_x * to_x + to_y * to_y, torch.zeros_like(x)], 1)
    blocks, terms = [[0, 4, 1], [4, 0, 2], [1, 2, 3]], [[0, 1, 2], [1, 3, 4], [2, 4, 5]]
    places = backend.upload(np.kron(blocks, np.full((3, 3), 6)) + np.tile(terms, (3, 3)), h.device).flatten()
    least, scale, most = ((noise * pixel) ** 2 for noise in _NOISE)
    scales = torch.full_like(x[:, :1], scale)
    for _ in range(_REFINEMENTS):
        errors = _squared_errors(h[..., None], pairs).clamp_max_((_REACH * pixel) ** 2)
        weights = ((1 - errors / (_REACH * pixel) ** 2) / (1 + errors / scales)).square_().mul_(valid)
        scales = (5 * (weights * errors).sum(1, True) / weights.sum(1, True)).clamp_(least, most)
        system = ((factors * weights[:, None]) @ outer).flatten(1)[:, places].view(-1, 9, 9)
        system.diagonal(dim1=1, dim2=2)[:, 6:8] += scales / _TILT**2
        h = F.pad(torch.linalg.solve_ex(system[:, :8, :8], -system[:, :8, 8:]).result[..., 0], (0, 1), value=1).T
    return h


def _is_tame(h: Tensor, half_height: float, half_width: float) -> Tensor:
    """Whether matrices (9, N) keep the frame unfolded, unmirrored and near its size at all four corners."""
    x, y = backend.upload([[-half_width, half_width] * 2, [-half_height] * 2 + [half_height] * 2], h.device)[..., None]
    w = h[6] * x + h[7] * y + h[8]
    to_x, to_y = (h[0] * x + h[1] * y + h[2]) / w, (h[3] * x + h[4] * y + h[5]) / w
    a, b, c, d = (h[0] - h[6] * to_x) / w, (h[1] - h[7] * to_x) / w, (h[3] - h[6] * to_y) / w, (h[4] - h[7] * to_y) / w
    turning, mirroring = torch.hypot(a + d, c - b) / 2, torch.hypot(a - d, c + b) / 2
    # Their sum and difference are the singular values of the local linear map.
    return ((w > 0) & (turning + mirroring < _MOST_STRETCH) & (turning - mirroring > 1 / _MOST_STRETCH**1.5)).all(0)


@backend.op
def fit_homographies(matches: Matches, size: tuple[int, int]) -> Homographies:
    """Fit each row of matches between frames of `size` = (height, width)."""
    (height, width), device, valid = size, matches.valid.device, matches.valid
    unit = max(size) / 2  # Coordinates are centred and scaled to -1..1, which conditions the equations.
    to_unit = np.array([[1, 0, (1 - width) / 2], [0, 1, (1 - height) / 2], [0, 0, unit]]) / unit
    pixel, counts = max(min(size) / 256, 0.5) / unit, valid.sum(1)
    points = torch.cat([matches.source, matches.target], 2).permute(2, 0, 1).contiguous()
    pairs = points / unit + backend.upload(np.tile(to_unit[:2, 2], 2), device, torch.float32)[:, None, None]

    picks = (backend.upload(_SAMPLES.T.ravel(), device) * counts[:, None]).long()
    samples = pairs.gather(2, picks.expand(4, -1, -1)).unflatten(2, (4, -1)).transpose(1, 2)
    candidates = _through_four(samples[:2], samples[2:]).contiguous()
    score = _scores if backend.uses_cuda(valid) else cpu.scores
    best = score(candidates, pairs, counts, _TIGHT * pixel, _LOOSE * pixel).argmax(1)
    pairs = pairs.double()
    h = _refine(candidates.gather(2, best.expand(9, -1)[..., None])[..., 0].double(), pairs, valid, pixel)

    inliers = ((_squared_errors(h[..., None], pairs) < (_INLIER * pixel) ** 2) & valid).sum(1)
    share = inliers / counts.clamp_min(1)
    ok = (inliers >= _LEAST_INLIERS) & (share >= _LEAST_SHARE) & _is_tame(h, height / 2 / unit, width / 2 / unit)
    to_pixels, from_pixels, identity = backend.upload([np.linalg.inv(to_unit), to_unit, np.eye(3)], device)
    matrices = to_pixels @ h.T.unflatten(1, (3, 3)) @ from_pixels
    return Homographies((matrices / matrices[:, 2:, 2:]).where(ok[:, None, None], identity).float(), ok, share)
