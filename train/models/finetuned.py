"""An image backbone on each frame, a summary of the flow, and a linear head that sees the order of both."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from train.models.backbone import Backbone
from train.models.heads import LabelHeads

_DIRECTIONS, _GRID, _SAMPLES = 8, 3, 24
_MOTION_WIDTH = _DIRECTIONS * (_GRID * _GRID + 1)
# Under one penalty on the head's weights, the longer a part of the features is, the sooner the head relies on it.
_LENGTH, _MOTION_SHARE, _TREND_SHARE = 8.0, 0.7, 0.5
_BACKBONE_RATE = 0.05  # Of the head's.


def _unit(vectors: Tensor, noise: float) -> Tensor:
    """Scaled to length 1, but those no longer than `noise` stay short."""
    return vectors * (vectors.square().sum(-1, keepdim=True) + noise**2).rsqrt()


def _over_time(steps: Tensor, noise: float) -> Tensor:
    """From (B, T, D) to (B, 2D): the mean, and the trend, which changes its sign when time is reversed."""
    times = torch.arange(steps.shape[1], device=steps.device) - (steps.shape[1] - 1) / 2
    trend = (steps * F.normalize(times, dim=0)[:, None]).sum(1)
    return torch.cat([_unit(steps.mean(1), noise), _TREND_SHARE * _unit(trend, noise)], 1)


def motion_histograms(flow: Tensor) -> Tensor:
    """From (B, T, 2, H, W) to (B, T, 80): the speed in eight directions, of the camera and of the rest in 3x3 cells."""
    fields = F.adaptive_avg_pool2d(flow.flatten(0, 1), _SAMPLES)
    camera = fields.flatten(2).sort(2).values[..., _SAMPLES**2 // 2, None, None]
    angles = torch.arange(_DIRECTIONS, device=flow.device)[:, None, None] * (2 * math.pi / _DIRECTIONS)

    def binned(vectors: Tensor) -> Tensor:
        along = vectors[:, :1] * angles.cos() + vectors[:, 1:] * angles.sin()
        return (along - vectors.norm(dim=1, keepdim=True) * math.cos(2 * math.pi / _DIRECTIONS)).relu()

    cells = F.avg_pool2d(binned(fields - camera), _SAMPLES // _GRID)
    return torch.cat([binned(camera).flatten(1), cells.flatten(1)], 1).unflatten(0, flow.shape[:2])


class Finetuned(LabelHeads):
    """Takes "rgb", uint8 (B, T, 3, H, W), and with `flow` also "flow", (B, T, 2, H, W). Or takes their "features"."""

    def __init__(
        self,
        backbone: Backbone,
        classes: Mapping[str, int],
        actions: Sequence[Sequence[int]],
        *,
        frozen: bool,
        flow: bool,
    ) -> None:
        super().__init__()
        self.backbone, self.frozen, self._flow = backbone.requires_grad_(not frozen), frozen, flow
        self.add_heads(2 * (backbone.width + flow * _MOTION_WIDTH), classes, actions)
        for parameter in self.heads.parameters():
            parameter.detach().zero_()  # A random head would send noise into the backbone.

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        if not self.frozen:  # A frozen one stays as it was made, in evaluation mode.
            self.backbone.train(mode)
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups: list[dict[str, Any]] = [{"params": list(self.heads.parameters())}]
        if not self.frozen:
            groups.append({"params": list(self.backbone.parameters()), "lr_scale": _BACKBONE_RATE})
        return groups

    def features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        parts = [_over_time(F.normalize(self.backbone(inputs["rgb"]).float(), dim=-1), noise=0.02)]
        if self._flow:
            # The root keeps a little fast motion from hiding much slow motion.
            parts.append(_MOTION_SHARE * _over_time(motion_histograms(inputs["flow"]).sqrt(), noise=0.2))
        return _LENGTH * torch.cat(parts, 1)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.scores(inputs["features"] if "features" in inputs else self.features(inputs))
