"""D2-Net (Dusmanu et al., 2019), at a single scale."""

import argparse
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from streamvid._kernels.transfer import upload
from streamvid.errors import InputError
from streamvid.ops.motion.features.found import Features, quantise

HUB_MODEL = "timm/vgg16.tv_in1k"
_AUTHORS_PREFIX = "dense_feature_extraction.model."
_EDGE_RATIO = 7.2
_CHUNK = 1 << 19  # Pixels per pass through the network, to bound its memory.
_SCALAR = np.float64().__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype, np.dtypes.Float64DType]


class _Convolution(nn.Conv2d):
    """Never in TF32. torch's global switches for that cannot be put back as they were, so this call is told."""

    def forward(self, maps: Tensor) -> Tensor:
        cudnn = torch.backends.cudnn
        shape = self.stride, self.padding, self.dilation, False, (0, 0), 1
        return torch.ops.aten._convolution(
            maps, self.weight, self.bias, *shape, cudnn.benchmark, cudnn.deterministic, cudnn.enabled, allow_tf32=False
        )


def _trunk() -> nn.Sequential:
    """VGG16 up to conv4_3, with its layer numbers. The last pool has no stride, so conv4 is dilated."""
    layers: list[nn.Module] = []
    channels = 3
    for block, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3)]):
        dilation = 2 if block == 3 else 1
        if block:
            layers.append(nn.AvgPool2d(2, stride=1) if block == 3 else nn.MaxPool2d(2))
        for _ in range(depth):
            layers += [_Convolution(channels, width, 3, padding=dilation, dilation=dilation), nn.ReLU(inplace=True)]
            channels = width
    return nn.Sequential(*layers)


def _download() -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(HUB_MODEL, "model.safetensors")
    except OSError as error:
        raise InputError(f"{HUB_MODEL} could not be downloaded ({error}). Give D2Net a file of weights.") from None


def _read_weights(path: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        # The authors' training script saves its options and NumPy's mean losses beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace, *_NUMPY_SCALARS]):
            stored = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        return dict(stored.get("model", stored))
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, AttributeError, EOFError, KeyError):
        raise InputError(f"{path} is damaged, or is not a file of weights.") from None


class D2Net(nn.Module):
    """Maps uint8 frames to Features. It moves itself to their device.

    `weights` is the authors' file (such as d2_tf.pth) or an ImageNet VGG16 in torchvision's layout. The default is
    `timm/vgg16.tv_in1k` from huggingface.co (530 MB, cached). It stands in for the authors' off-the-shelf variant,
    which is Caffe's VGG16 and has other weights. Checkpoints of their training script load too.

    Args:
        weights: A file.
        keypoints: The most for each frame.

    Raises:
        InputError: The weights cannot be fetched, or are not such a network's.

    Example:
        >>> chunks = T.EgoChunks(features=ops.D2Net("d2_tf.pth"))  # doctest: +SKIP
    """

    def __init__(self, weights: str | os.PathLike[str] | None = None, *, keypoints: int = 1024) -> None:
        super().__init__()
        weights = weights or _download()
        stored = _read_weights(Path(weights))
        self._keypoints, self._caffe = keypoints, f"{_AUTHORS_PREFIX}0.weight" in stored
        prefix = _AUTHORS_PREFIX if self._caffe else "features."
        with torch.device("meta"):
            self.trunk = _trunk()
        try:
            self.trunk.load_state_dict(
                {key: stored[prefix + key].clone() for key in self.trunk.state_dict()}, assign=True
            )
        except (KeyError, RuntimeError):
            raise InputError(f"{weights} holds neither D2-Net's weights nor VGG16's.") from None
        self.requires_grad_(False)

    def _prepare(self, frames: Tensor) -> Tensor:
        pixels = frames.expand(-1, 3, -1, -1).float()
        if self._caffe:
            return pixels.flip(1) - upload([103.939, 116.779, 123.68], frames.device, torch.float32).view(3, 1, 1)
        mean, std = upload([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], frames.device, torch.float32).view(
            2, 3, 1, 1
        )
        return (pixels / 255 - mean) / std

    def keypoints(self, maps: Tensor) -> Features:
        """Features from the network's output (N, C, h, w), the strongest first."""
        _, channels, height, width = maps.shape
        peak, channel = maps[..., 1:-1, 1:-1].max(1, keepdim=True)
        around = {
            (y, x): maps[..., 1 + y : height - 1 + y, 1 + x : width - 1 + x].gather(1, channel)
            for y in (-1, 0, 1)
            for x in (-1, 0, 1)
        }
        dx, dy = (around[0, 1] - around[0, -1]) / 2, (around[1, 0] - around[-1, 0]) / 2
        xx, yy = around[0, 1] + around[0, -1] - 2 * peak, around[1, 0] + around[-1, 0] - 2 * peak
        xy = (around[1, 1] + around[-1, -1] - around[1, -1] - around[-1, 1]) / 4
        determinant = xx * yy - xy * xy
        shift = torch.cat([xy * dy - yy * dx, xy * dx - xx * dy], 1) / determinant  # One Newton step.
        found = (peak >= torch.stack(list(around.values())).amax(0)) & (determinant > 0)
        found &= ((xx + yy) ** 2 <= _EDGE_RATIO * determinant) & (shift.abs() < 0.5).all(1, keepdim=True)
        strength, best = (peak * found).flatten(1).sort(descending=True, stable=True)
        used, best = strength[:, : self._keypoints, None] > 0, best[:, : self._keypoints]
        cells = torch.stack([best % (width - 2), best // (width - 2)], -1) + 1
        places = (cells + shift.flatten(2).gather(2, best[:, None].expand(-1, 2, -1)).mT).where(used, 0)
        grid = places * upload([2 / (width - 1), 2 / (height - 1)], maps.device, torch.float32) - 1
        descriptors = F.grid_sample(maps, grid[:, None], align_corners=True).view(len(maps), channels, -1).mT
        return Features(4 * places + 1.5, quantise(descriptors * used))

    def forward(self, frames: Tensor) -> Features:
        count, _, height, width = frames.shape
        if not count or min(height, width) < 16:
            return Features(*(frames.new_zeros((count, 1, size), dtype=torch.float32) for size in (2, 512)))
        self.to(frames.device)
        chunks = frames.split(max(_CHUNK // (height * width), 1))
        parts = [self.keypoints(self.trunk(self._prepare(chunk))) for chunk in chunks]
        return Features(*map(torch.cat, zip(*parts, strict=True)))
