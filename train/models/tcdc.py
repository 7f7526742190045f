"""Temporal central difference convolution, and the C3D network built from it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class TCDConv(nn.Conv3d):
    """A 3x3x3 convolution less `theta * S * x`, where S sums the weights of the previous and next time slices.

    That is linear in the input, so it folds into the kernel and costs one convolution. With `averaged`, x is
    the zero-padded mean of three frames, as in the first six layers of the authors' challenge entry.
    """

    taps: Tensor

    def __init__(self, inputs: int, outputs: int, theta: float, *, averaged: bool = False) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
        taps = torch.zeros(3, 3, 3, dtype=torch.float64)
        taps[:, 1, 1] = torch.tensor([1, 1, 1] if averaged else [0, 3, 0], dtype=torch.float64) * theta / 3
        self.register_buffer("taps", taps.to(self.weight.dtype), persistent=False)
        self.theta = theta
        nn.init.kaiming_normal_(self.weight)

    def forward(self, clips: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self.theta:
            weight = torch.addcmul(weight, weight[:, :, ::2].sum((2, 3, 4), keepdim=True), self.taps, value=-1)
        return F.conv3d(clips, weight, padding=1)


class C3D(nn.Sequential):
    """Eight TCDC layers, which theta 0 makes a plain C3D, for clips of `shape` = (channels, frames, side).

    With `hidden` the head is the paper's three dense layers. Without, it is an average and one layer.
    """

    def __init__(
        self, shape: tuple[int, int, int], classes: int, *, theta: float, form: str, width: int, hidden: int | None
    ) -> None:
        channels, frames, side = shape
        layers: list[nn.Module] = []
        for number, factor in enumerate((1, 2, 4, 4, 8, 8, 8, 8), 1):
            layers.append(TCDConv(channels, factor * width, theta, averaged=form == "entry" and number <= 6))
            channels = factor * width
            layers.append(nn.BatchNorm3d(channels))
            if number in (1, 2, 4, 6) or (number == 8 and hidden):
                depth, padding = min(frames, 2) if number > 1 else 1, int(number == 8)
                layers.append(nn.MaxPool3d((depth, 2, 2), padding=(0, padding, padding)))
                frames, side = frames // depth, side // 2 + padding
            layers.append(nn.ReLU(inplace=True))  # After the pool it gives the same result on fewer values.
        if hidden:
            layers += [nn.Flatten(), nn.Linear(channels * frames * side**2, hidden), nn.ReLU(), nn.Dropout(0.3)]
            layers += [nn.Linear(hidden, hidden), nn.ReLU()]
        else:
            layers += [nn.AdaptiveAvgPool3d(1), nn.Flatten()]
        super().__init__(*layers, nn.Dropout(0.3), nn.Linear(hidden or channels, classes))
