"""The steps in Kornia and torch, for accelerators that our kernels do not serve. Nothing here is float64.

Kornia's own equalisation, contrast and the like wait for the device or round otherwise, so those are look-up tables.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.ops.adjusting.steps import AMOUNT, FILL, FILLED, GREY, HUE_GAIN, INVERSE, KIND, REST, Kind
from streamvid.ops.dispatch import without_autocast

_MAX_VALUES = 1 << 25  # That are worked on at once, as floats.
_SMOOTHING = np.array([[[1, 1, 1], [1, 5, 1], [1, 1, 1]]]) / 13


def _grey(frames: Tensor) -> Tensor:
    from kornia.color import rgb_to_grayscale

    return rgb_to_grayscale(frames, upload(GREY, frames.device, torch.float32)).floor()


def _equalized(frames: Tensor) -> Tensor:
    levels = frames.flatten(2).long()
    counts = levels.new_zeros((*levels.shape[:2], 256), dtype=torch.int32)
    counts.scatter_add_(2, levels, counts.new_ones(()).expand_as(levels))
    share = (levels.shape[2] - counts.gather(2, frames.flatten(2).amax(2, keepdim=True).long())) // 255
    table = (counts.cumsum(2, dtype=torch.int32) - counts + share // 2) // share.clamp_min(1)
    return torch.where(share[..., None] > 0, table.gather(2, levels).view_as(frames), frames)


def _hue_turned(frames: Tensor, turns: Tensor) -> Tensor:
    from kornia.color import hsv_to_rgb, rgb_to_hsv

    hue, rest = rgb_to_hsv(frames / 255).split([1, 2], 1)
    return hsv_to_rgb(torch.cat([(hue + math.tau * turns) % math.tau, rest], 1)) * (255 * HUE_GAIN)


def _sharpened(frames: Tensor, rest: Tensor) -> Tensor:
    from kornia.filters import filter2d

    if min(frames.shape[2:]) > 2:
        inner = frames[..., 1:-1, 1:-1]
        smooth = filter2d(frames, upload(_SMOOTHING, frames.device, torch.float32), padding="valid").round()
        inner += (smooth - inner) * rest
    return frames


def _warped(frames: Tensor, steps: Tensor, mode: str) -> Tensor:
    from kornia.geometry.transform import remap

    height, width = frames.shape[2:]
    x, y = torch.arange(width, device=frames.device), torch.arange(height, device=frames.device)[:, None]
    m = steps[:, INVERSE:FILL].unbind(1)
    from_x, from_y = m[0] * x + (m[1] * y + m[2]), m[3] * x + (m[4] * y + m[5])
    # A border of zeros, since Kornia cannot address a side of one pixel. The fourth channel finds what is covered.
    padded = torch.nn.functional.pad(torch.cat([frames, torch.ones_like(frames[:, :1])], 1), (0, 1, 0, 1))
    values, cover = remap(padded, from_x, from_y, mode, align_corners=True).split([3, 1], 1)
    fill = steps[:, FILL:FILLED]
    return torch.where(steps[:, FILLED, None] > 0, (values - fill) * cover + fill, values) + 0.5


def _stepped(frames: Tensor, kind: Kind, steps: Tensor) -> Tensor:
    """Float frames (N, 3, H, W) after their steps (N, COLUMNS, 1, 1), yet to be clamped and rounded down."""
    amount, rest = steps[:, AMOUNT, None], steps[:, REST, None]
    match kind:
        case Kind.BRIGHTNESS:
            return frames * amount
        case Kind.POSTERIZE:
            unit = torch.exp2(8 - amount).round()
            return (frames / unit).floor() * unit
        case Kind.SOLARIZE:
            return torch.where(frames < amount, frames, 255 - frames)
        case Kind.CONTRAST:
            return torch.addcmul(frames * amount, _grey(frames).mean((2, 3), keepdim=True), rest)
        case Kind.AUTOCONTRAST:
            low, high = frames.amin((2, 3), keepdim=True), frames.amax((2, 3), keepdim=True)
            return torch.where(low < high, (frames - low) / ((high - low) * (1 / 255)), frames)
        case Kind.EQUALIZE:
            return _equalized(frames)
        case Kind.SATURATION:
            return torch.addcmul(frames * amount, _grey(frames), rest)
        case Kind.HUE:
            return _hue_turned(frames, amount)
        case Kind.SHARPNESS:
            return _sharpened(frames, rest)
    return _warped(frames, steps, kind.name.lower())


def adjust(clips: Tensor, table: NDArray[np.float32]) -> Tensor:
    """Clips (B, T, 3, H, W) whose next step is of one kind take it together. The host knows which those are."""
    out, device, length = clips.clone(), clips.device, clips.shape[1]
    at_once = max(_MAX_VALUES // clips[0].numel(), 1)
    with without_autocast(clips):
        for steps in table.swapaxes(0, 1):
            for kind in set(map(Kind, steps[:, KIND].astype(int))) - {Kind.IDENTITY}:
                alike = np.flatnonzero(steps[:, KIND] == kind)
                for rows in np.split(alike, range(at_once, len(alike), at_once)):
                    places, each = upload(rows, device), upload(steps[rows].repeat(length, 0), device)
                    frames = _stepped(out[places].flatten(0, 1).float(), kind, each[..., None, None])
                    out[places] = frames.clamp(0, 255).byte().unflatten(0, (-1, length))
    return out
