"""Moving decoded frames onto the device."""

import contextlib
import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from streamvid.messages import Group, Shot
from streamvid.ops.yuv import Planes
from streamvid.sampling import Layout


class Uploaded(NamedTuple):
    """A Group on its device, as RGB."""

    layout: Layout
    shots: list[Shot]
    pixels: Tensor


def _joined(parts: list[Tensor | Planes], device: torch.device) -> Tensor:
    queued = device.type == "cuda"
    if len(parts) == 1 and isinstance(parts[0], Tensor):
        return parts[0].to(device, non_blocking=queued)
    counts = [part.shape[0] for part in parts]
    pixels = torch.empty((sum(counts), *parts[0].shape[1:]), dtype=torch.uint8, device=device)
    for place, part in zip(pixels.split(counts), parts, strict=True):
        if isinstance(part, Planes):
            part.convert_into(place)
        else:
            place.copy_(part, non_blocking=queued)
    return pixels


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all epochs and loaders, since torch keeps the memory that a stream has freed for that stream alone."""
    return torch.cuda.Stream(device)


class Upload:
    """Groups on their way to a device, and with `join`, joined where they have one shape.

    On CUDA the copies run on a stream of their own, beside the model's work.
    """

    def __init__(self, groups: list[Group], device: torch.device, *, join: bool = True) -> None:
        self._device, self._groups = device, list[Uploaded]()
        alike: dict[Any, list[Group]] = {}
        for number, group in enumerate(groups):
            alike.setdefault((group.layout, tuple(group.pixels.shape[1:]) if join else number), []).append(group)
        with contextlib.ExitStack() as contexts:
            if device.type == "cuda":
                # Leaving a stream selects the device that was current before, which would open a context there.
                contexts.enter_context(torch.cuda.device(device))
                contexts.enter_context(torch.cuda.stream(_copy_stream(device)))
            for (layout, _), parts in alike.items():
                shots = [shot for part in parts for shot in part.shots]
                self._groups.append(Uploaded(layout, shots, _joined([part.pixels for part in parts], device)))
            self._copied = _copy_stream(device).record_event() if device.type == "cuda" else None

    def take(self) -> list[Uploaded]:
        """The groups, safe to use on the current stream. The host does not wait."""
        groups, self._groups = self._groups, []
        if self._copied is not None:
            current = torch.cuda.current_stream(self._device)
            current.wait_event(self._copied)
            for group in groups:
                group.pixels.record_stream(current)  # Or the copy stream could reuse memory that is being read.
        return groups
