"""Reading arguments in the forms that torchvision takes, and checking the clips that a transform is given."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from streamvid.errors import InputError, InputTypeError, require_type
from streamvid.outputs.context import Context

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def checked_numbers(name: str, value: Any, counts: tuple[int, ...], wanted: str) -> tuple[float, ...]:
    """A number or a sequence as finite floats, of which there must be one of `counts`."""
    values = value.tolist() if hasattr(value, "tolist") else value
    values = values if isinstance(values, Sequence) else [values]
    if len(values) not in counts or not all(isinstance(number, numbers.Real) for number in values):
        raise InputTypeError(f"{name} must be {wanted}, not {value!r}.")
    if not all(map(math.isfinite, values)):
        raise InputError(f"{name} must be finite, not {value!r}.")
    return tuple(map(float, values))


def checked_range(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, positive: bool = False
) -> tuple[float, float]:
    """(min, max), in order and within the limits."""
    start, stop = checked_numbers(name, value, (2,), "a pair (min, max)")
    if not low <= start <= stop <= high or (positive and start <= 0):
        limits = "above 0" if positive else f"at least {low:g}"
        limits += f" and at most {high:g}" if high < math.inf else ""
        raise InputError(f"{name} must be (min, max) in that order, each {limits}, not {value!r}.")
    return start, stop


def interpolation_name(value: Any) -> str:
    """From a string, torchvision's InterpolationMode or Pillow's number."""
    value = getattr(value, "value", value)
    return _PILLOW_FILTERS.get(value, str(value)) if isinstance(value, int) else str(value)


def is_rgb_bytes(clips: Tensor) -> bool:
    return clips.dtype == torch.uint8 and clips.shape[-3] == 3


def check_clips(transform: object, clips: Tensor, ctx: Context | None, *, rgb_bytes: bool = False) -> Context:
    """Raise InputError unless the transform can take these, and return the context."""
    name = type(transform).__name__
    require_type(Tensor, "a torch tensor", clips=clips)
    if not isinstance(ctx, Context):
        raise InputTypeError(f"{name} draws from a loader's seed. Put it in sv.Loader(transforms=[...]).")
    if clips.ndim < 4 or len(clips) != len(ctx.generators):
        raise InputError(f"{name} needs clips ({len(ctx.generators)}, T, C, H, W), not {tuple(clips.shape)}.")
    if rgb_bytes and not is_rgb_bytes(clips):
        raise InputError(
            f"{name} needs uint8 RGB frames, but got {clips.dtype} with {clips.shape[-3]} channel(s). "
            "Put it before Normalize, and before any transform that makes floats or changes the channels."
        )
    return ctx
