"""What ops require of frames."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from streamvid.errors import InputError, InputTypeError, require_positive, require_type


def check_tensors(**values: object) -> None:
    require_type(Tensor, "a torch tensor (see torch.from_numpy)", **values)


def check_frames(name: str, frames: Tensor) -> None:
    """Raise InputError unless `frames` is uint8 (N, 1 or 3, H, W)."""
    check_tensors(**{name: frames})
    if frames.dtype != torch.uint8 or frames.ndim != 4 or frames.shape[1] not in (1, 3) or 0 in frames.shape[2:]:
        raise InputError(f"{name} must be uint8 (N, 1 or 3, H, W), not {frames.dtype} {tuple(frames.shape)}.")


def check_frame_pairs(first: Tensor, second: Tensor) -> None:
    check_frames("Frames", first)
    check_frames("Frames", second)
    if first.shape != second.shape or first.device != second.device:
        raise InputError(
            f"Both sets of frames need one shape and device, not {tuple(first.shape)} on {first.device} "
            f"and {tuple(second.shape)} on {second.device}."
        )


def height_and_width(size: Any) -> tuple[int, int]:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise InputTypeError(f"size must be (height, width), not {size!r}.")
    require_positive(height=size[0], width=size[1])
    return int(size[0]), int(size[1])
