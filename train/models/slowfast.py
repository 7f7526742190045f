"""SlowFast R50, whose fast pathway is also the ego-motion paper's backbone."""

import torch
from torch import Tensor, nn

_BLOCKS = (3, 4, 6, 3)
_SLOWNESS = 4  # The slow pathway sees every fourth frame.


def _convolution(
    inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)
) -> list[nn.Module]:
    """A convolution and its batch norm. `kernel` and `stride` are (time, space)."""
    (depth, side), (time_step, step) = kernel, stride
    padding = (depth // 2, side // 2, side // 2)
    convolution = nn.Conv3d(inputs, outputs, (depth, side, side), (time_step, step, step), padding, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return [convolution, nn.BatchNorm3d(outputs)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_convolution(inputs, width, (depth, 1)),
            nn.ReLU(inplace=True),
            *_convolution(width, width, (1, 3), (1, stride)),
            nn.ReLU(inplace=True),
            *_convolution(width, 4 * width, (1, 1)),
        )
        nn.init.zeros_(self.branch.get_parameter("7.weight"))  # Each block starts as the identity.
        same = inputs == 4 * width and stride == 1
        self.shortcut = nn.Sequential(*([] if same else _convolution(inputs, 4 * width, (1, 1), (1, stride))))

    def forward(self, clips: Tensor) -> Tensor:
        return (self.branch(clips) + self.shortcut(clips)).relu_()


class Pathway(nn.Sequential):
    """A stem and four stages, with no temporal stride. `depths` are the five parts' temporal kernel sizes.

    `lateral` is the share of channels that joins each stage's input from another pathway.
    """

    def __init__(self, channels: int, width: int, depths: tuple[int, ...], lateral: float = 0.0) -> None:
        pool = nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))
        parts = [nn.Sequential(*_convolution(channels, width, (depths[0], 7), (1, 2)), pool, nn.ReLU(inplace=True))]
        widths = [width]
        for stage, (blocks, depth) in enumerate(zip(_BLOCKS, depths[1:], strict=True)):
            inner = width << stage
            first = _Bottleneck(round(widths[-1] * (1 + lateral)), inner, depth, 2 if stage else 1)
            parts.append(nn.Sequential(first, *(_Bottleneck(4 * inner, inner, depth, 1) for _ in range(blocks - 1))))
            widths.append(4 * inner)
        super().__init__(*parts)
        self.widths = widths  # Of each part's output.


def fast_pathway(channels: int = 3) -> Pathway:
    return Pathway(channels, 8, (5, 3, 3, 3, 3))


class SlowFast(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.fast, self.slow = fast_pathway(channels), Pathway(channels, 64, (1, 1, 1, 3, 3), lateral=0.25)
        self.laterals = nn.ModuleList(
            nn.Sequential(*_convolution(width, 2 * width, (5, 1), (_SLOWNESS, 1)), nn.ReLU(inplace=True))
            for width in self.fast.widths[:-1]
        )
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(self.fast.widths[-1] + self.slow.widths[-1], classes))

    def forward(self, clips: Tensor) -> Tensor:
        fast, slow = self.fast[0](clips), self.slow[0](clips[:, :, ::_SLOWNESS])
        for stage, lateral in enumerate(self.laterals, 1):
            fast, slow = self.fast[stage](fast), self.slow[stage](torch.cat([slow, lateral(fast)], 1))
        return self.head(torch.cat([slow.mean((2, 3, 4)), fast.mean((2, 3, 4))], 1))
