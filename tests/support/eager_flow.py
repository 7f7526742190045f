"""TV-L1 as plain torch calls: the tests' reference, and the baseline that the CUDA kernels are timed against."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional as F


def _grey(frames: Tensor) -> Tensor:
    values = frames.float()
    return values if frames.shape[1] == 1 else 0.299 * values[:, :1] + 0.587 * values[:, 1:2] + 0.114 * values[:, 2:]


def _mean(values: Tensor, weights: Tensor | None = None) -> Tensor:
    if weights is None:
        return values.mean((2, 3), True)
    return (values * weights).sum((2, 3), True) / weights.sum((2, 3), True).clamp(min=1e-20)


def _step(images: Tensor, k: int) -> Tensor:
    """The differences between the pixels k after and k before, along x and then y."""
    wide, tall = F.pad(images, (k, k, 0, 0), mode="replicate"), F.pad(images, (0, 0, k, k), mode="replicate")
    return torch.cat([wide[..., 2 * k :] - wide[..., : -2 * k], tall[:, :, 2 * k :] - tall[:, :, : -2 * k]], 1)


def _halve(images: Tensor) -> Tensor:
    for dim, padding in (3, (1, 2, 0, 0)), (2, (0, 0, 1, 2)):
        a, b, c, d = F.pad(images, padding, mode="replicate").unfold(dim, 4, 2).unbind(4)
        images = (a + 3 * b + 3 * c + d) / 8
    return images


def _best_shift(pair: Tensor) -> Tensor:
    height, width = pair.shape[2:]
    down, right = (min(int(0.35 * side), 16) for side in (height, width))
    shifts, costs = [(x, y) for y, x in itertools.product(range(-down, down + 1), range(-right, right + 1))], []
    for x, y in shifts:
        a = pair[:, :1, max(-y, 0) : height - max(y, 0), max(-x, 0) : width - max(x, 0)]
        b = pair[:, 1:, max(y, 0) : height - max(-y, 0), max(x, 0) : width - max(-x, 0)]
        a, b = a - _mean(a), b - _mean(b)
        correlation = (_mean(a * b) + 0.5 * (x == y == 0)) / ((_mean(a * a) + 0.5) * (_mean(b * b) + 0.5)).sqrt()
        costs.append((1.02 - correlation.flatten()) * (1 + 2 * math.hypot(x / width, y / height)))
    return pair.new_tensor(shifts)[torch.stack(costs).argmin(0), :, None, None].expand_as(pair)


def _exposed(pair: Tensor, exposure: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The sum and the residual of the two pictures."""
    scaled = pair * exposure[0]
    return scaled.sum(1, True), scaled.diff(dim=1) - exposure[1]


def _fit(pair: Tensor, inside: Tensor, exposure: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    weights = inside / (1 + (_exposed(pair, exposure)[1] / 6) ** 2)
    means = _mean(pair, weights)
    deviations = (_mean((pair - means) ** 2, weights) + 0.01).sqrt()
    gains = deviations.amin(1, True) / deviations
    return gains, (means * gains).diff(dim=1)


def _solve(u: Tensor, g: Tensor, residual: Tensor, iterations: int, lambda_: float) -> Tensor:
    tau, theta = 0.25, 0.3
    px, py = torch.zeros_like(u), torch.zeros_like(u)
    rho_at_zero, square = residual - (g * u).sum(1, True), (g * g).sum(1, True) + 1
    for _ in range(iterations):
        px = (px + tau / theta * F.pad(u.diff(dim=3), (0, 1))).clamp(-1, 1)
        py = (py + tau / theta * F.pad(u.diff(dim=2), (0, 0, 0, 1))).clamp(-1, 1)
        pull = (-(rho_at_zero + (g * u).sum(1, True)) / square).clamp(-lambda_ * theta, lambda_ * theta)
        u = u + pull * g + theta * (F.pad(px, (1, 0)).diff(dim=3) + F.pad(py, (0, 0, 1, 0)).diff(dim=2))
    return F.pad(u, (1, 1, 1, 1), mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values


def _warped(pair: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """The pair with its second picture warped, and which pixels stay in the frame."""
    height, width = u.shape[2:]
    rows, columns = torch.meshgrid(*(torch.arange(side, device=u.device) for side in (height, width)), indexing="ij")
    x, y = columns + u[:, 0], rows + u[:, 1]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    second = F.grid_sample(pair[:, 1:], grid, padding_mode="border", align_corners=False)
    inside = (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
    return torch.cat([pair[:, :1], second], 1), inside[:, None]


def _calm(pair: Tensor, u: Tensor, exposure: tuple[Tensor, Tensor]) -> Tensor:
    blend, change = _exposed(pair, exposure)
    evidence = ((((_step(blend, 1) / 4) ** 2).sum(1, True) + change**2) / 0.5**2).clamp(max=1)
    speed = _mean(u.abs().sum(1, True), evidence) / min(u.shape[2:])
    return u * evidence.maximum((_mean(evidence) / 0.2 - 1).clamp(0, 1) * (speed / 0.03 - 1).clamp(0, 1))


def _refine(
    pair: Tensor,
    u: Tensor,
    exposure: tuple[Tensor, Tensor],
    work: tuple[int, int, float],
    *,
    fits: bool,
    filtered: bool,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    warps, iterations, lambda_ = work
    for _ in range(warps):
        warped, inside = _warped(pair, u)
        exposure = _fit(warped, inside, exposure) if fits else exposure
        blend, residual = _exposed(warped, exposure)
        mixed = torch.cat([blend, residual * inside], 1)
        if filtered:
            mixed = mixed - F.avg_pool2d(F.pad(mixed, (3, 3, 3, 3), mode="replicate"), 7, 1)
        g = (8 * _step(mixed[:, :1], 1) - _step(mixed[:, :1], 2)) / 24 * inside
        u = _solve(u, g, mixed[:, 1:], iterations, lambda_)
    return u, exposure


def _roughness(pair: Tensor, u: Tensor, exposure: tuple[Tensor, Tensor]) -> Tensor:
    warped, inside = _warped(pair, u)
    residual = _exposed(warped, exposure)[1]
    steps = residual.diff(dim=3)[:, :, :-1].abs() + residual.diff(dim=2)[..., :-1].abs()
    return _mean(steps, (inside[..., :-1, :-1] & inside[..., 1:, :-1] & inside[..., :-1, 1:]).float())


def tvl1(first: Tensor, second: Tensor, *, warps: int = 1, iterations: int = 18) -> Tensor:
    pyramid = [torch.cat([_grey(first), _grey(second)], 1)]
    while min(pyramid[-1].shape[2:]) >= 15:
        pyramid.append(_halve(pyramid[-1]))
    u = _best_shift(pyramid[-1])
    exposure = torch.ones_like(u[:, :, :1, :1]), torch.zeros_like(u[:, :1, :1, :1])
    for depth, pair in reversed(list(enumerate(pyramid))):
        height, width = pair.shape[2:]
        coarsest, coarse = depth == len(pyramid) - 1, min(height, width) < 64
        if not coarsest:
            u = 2 * F.interpolate(u, scale_factor=2, mode="bilinear")[..., :height, :width]
        count = warps + (4 if coarsest or depth > 2 else 1 if depth == 2 else 0)
        lambda_, filtered = 0.3 if coarsest or depth > 1 else 0.5, not coarse or depth <= 2
        rival, steps = u * (not coarsest), iterations * (2 if coarsest or depth else 1)
        u, exposure = _refine(pair, u, exposure, (count, steps, lambda_), fits=coarse, filtered=filtered)
        if not filtered:
            rival = _refine(pair, rival, exposure, (2, iterations, lambda_), fits=False, filtered=True)[0]
            u = rival.where(_roughness(pair, rival, exposure) + 0.01 < 0.9 * _roughness(pair, u, exposure), u)
        if coarse and depth:
            u = _calm(pair, u, exposure)
    return u
