"""A gain and an offset for each channel, on any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.memory import fresh
from streamvid._kernels.threads import in_threads
from streamvid._kernels.transfer import upload
from streamvid.ops.normalizing import cpu


def normalize(frames: Tensor, gains: NDArray[np.float64], offsets: NDArray[np.float64]) -> Tensor:
    """A new tensor, `frames * gains + offsets`, for frames (..., C, H, W) and one or C of each. uint8 gives float32."""
    if not (frames.is_cpu and frames.dtype == torch.uint8 and frames.ndim >= 3 and frames.numel()):
        gain, offset = (upload(part.reshape(-1, 1, 1), frames.device, torch.float32) for part in (gains, offsets))
        return (frames * gain).add_(offset)
    channels = max(frames.shape[-3], len(gains), len(offsets))
    frames = frames.expand(*frames.shape[:-3], channels, -1, -1).contiguous()
    out, shape = fresh(frames.shape, np.float32), (-1, channels, frames.shape[-2] * frames.shape[-1])
    source, target = frames.numpy().reshape(shape), out.reshape(shape)
    factors = [np.full(channels, part, np.float32) for part in (gains, offsets)]
    in_threads(lambda part: cpu.normalize(source[part], *factors, target[part]), len(source))
    return torch.from_numpy(out)
