"""Clips and contexts for calling transforms directly, and torchvision's answer to each of our steps."""

import functools
import importlib

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from streamvid.outputs.context import Context
from train import synthetic


def context(count, seed=0, device="cpu", first=0):
    return Context(seed, 0, tuple(range(first, first + count)), True, torch.device(device))


def textured(count, length, height, width, seed=0):
    """uint8 (count, length, 3, height, width): smooth colours with grain, and other limits in every plane."""
    rng = np.random.default_rng(seed)
    frames = np.stack([synthetic.texture(rng, max(height, 32), max(width, 32)) for _ in range(count * length)])
    frames = frames[:, :height, :width].transpose(0, 3, 1, 2) + rng.normal(0, 6, (len(frames), 3, height, width))
    frames = frames * rng.uniform(0.5, 1.4, (len(frames), 3, 1, 1)) + rng.uniform(-20, 30, (len(frames), 3, 1, 1))
    return torch.from_numpy(frames.clip(0, 255).astype(np.uint8)).unflatten(0, (count, length)).contiguous()


def torchvisions_randaugment(clip, name, sign, magnitude, interpolation="nearest", fill=None):
    """One operation, with the strength that torchvision's own table gives it."""
    theirs = v2.RandAugment(1, magnitude, interpolation=InterpolationMode(interpolation), fill=fill)
    strengths, signed = theirs._AUGMENTATION_SPACE[name]
    strengths = strengths(31, *clip.shape[-2:])
    amount = 0.0 if strengths is None else float(strengths[magnitude]) * (sign if signed else 1)
    return theirs._apply_image_or_video_transform(clip, name, amount, theirs.interpolation, theirs._fill)


def torchvisions_jitter(clip, steps):
    for step in steps:
        clip = getattr(F, f"adjust_{step.kind.name.lower()}")(clip, step.amount)
    return clip


def differences(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return (ours.float() - theirs.float()).abs()


def spots(points, height, width):
    """One uint8 frame (1, 1, 3, height, width), with a soft spot at its own (x, y) in each channel."""
    y, x = np.mgrid[:height, :width]
    planes = [255 * np.exp(-((x - across) ** 2 + (y - down) ** 2) / 12) for across, down in points]
    return torch.from_numpy(np.stack(planes).round().astype(np.uint8))[None, None]


def centres(frame):
    """The (x, y) of each channel's spot."""
    weights = frame.double().numpy()
    y, x = np.mgrid[: frame.shape[1], : frame.shape[2]]
    return np.stack([(weights * axis).sum((1, 2)) / weights.sum((1, 2)) for axis in (x, y)], 1)


def carried(points, matrix):
    moved = np.c_[points, np.ones(len(points))] @ np.asarray(matrix, float).T
    return moved[:, :2] / moved[:, 2:]


def total_move(ctx, count):
    return functools.reduce(lambda before, move: move @ before, ctx.moves, torch.eye(3).expand(count, 3, 3))


class LikeApple(TorchDispatchMode):
    """CPU tensors take the path of an accelerator that has no kernels of ours, and no float64."""

    def __enter__(self):
        importlib.import_module("kornia")  # Its constants are float64, on the host.
        self._patch = pytest.MonkeyPatch()
        self._patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
        return super().__enter__()

    def __exit__(self, *details):
        self._patch.undo()
        return super().__exit__(*details)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        from_host = function is torch.ops.aten.lift_fresh.default
        assert from_host or getattr(result, "dtype", None) != torch.float64, function
        return result
