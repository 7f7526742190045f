"""TV-L1 as plain torch calls: the tests' reference, and the baseline that the CUDA kernels are timed against."""

import torch
from torch import Tensor
from torch.nn import functional as F


def _grey(frames: Tensor) -> Tensor:
    values = frames.float()
    return values if frames.shape[1] == 1 else 0.299 * values[:, :1] + 0.587 * values[:, 1:2] + 0.114 * values[:, 2:]


def _refine(first: Tensor, second: Tensor, u: Tensor, warps: int, iterations: int) -> Tensor:
    tau, lambda_, theta = 0.25, 0.15, 0.3
    height, width = u.shape[2:]
    rows, columns = torch.meshgrid(*(torch.arange(side, device=u.device) for side in (height, width)), indexing="ij")
    px, py = torch.zeros_like(u), torch.zeros_like(u)
    for _ in range(warps):
        x, y = columns + u[:, 0], rows + u[:, 1]
        grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
        warped = F.grid_sample(second, grid, padding_mode="border", align_corners=False)
        mean = F.pad((first + warped) / 2, (1, 1, 1, 1), mode="replicate")
        g = torch.cat([mean[..., 1:-1, 2:] - mean[..., 1:-1, :-2], mean[..., 2:, 1:-1] - mean[..., :-2, 1:-1]], 1) / 2
        g = g * ((x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5))[:, None]
        rho_at_zero, square = warped - first - (g * u).sum(1, True), (g * g).sum(1, True) + 1e-6
        for _ in range(iterations):
            pull = (-(rho_at_zero + (g * u).sum(1, True)) / square).clamp(-lambda_ * theta, lambda_ * theta)
            u = u + pull * g + theta * (F.pad(px, (1, 0)).diff(dim=3) + F.pad(py, (0, 0, 1, 0)).diff(dim=2))
            ux, uy = F.pad(u.diff(dim=3), (0, 1)), F.pad(u.diff(dim=2), (0, 0, 0, 1))
            norm = 1 + tau / theta * torch.hypot(ux, uy)
            px, py = (px + tau / theta * ux) / norm, (py + tau / theta * uy) / norm
        u = F.pad(u, (1, 1, 1, 1), mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values
    return u


def tvl1(first: Tensor, second: Tensor, *, warps: int = 3, iterations: int = 20) -> Tensor:
    pyramid = [torch.cat([_grey(first), _grey(second)], 1)]
    while min(size := [(side + 1) // 2 for side in pyramid[-1].shape[2:]]) >= 8:
        pyramid.append(F.interpolate(pyramid[-1], size, mode="bilinear"))
    u = torch.zeros_like(pyramid[-1])
    for pair in reversed(pyramid):
        gain = u.new_tensor([pair.shape[3] / u.shape[3], pair.shape[2] / u.shape[2]]).view(2, 1, 1)
        u = _refine(
            pair[:, :1], pair[:, 1:], F.interpolate(u, pair.shape[2:], mode="bilinear") * gain, warps, iterations
        )
    return u
