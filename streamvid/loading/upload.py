"""Moving decoded frames onto the device."""

import contextlib
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.memory import fresh
from streamvid.loading.carrier import copying_to
from streamvid.loading.items import CROPPED, Group, Pooled
from streamvid.ops.yuv import Planes


def _form(group: Group) -> object:
    shapes = tuple(tuple(pixels.shape[1:]) for pixels in group.pixels.values())
    return tuple(group.layouts.values()), shapes, group.items[0].views[CROPPED].size


def _joined(parts: list[Tensor | Planes | Pooled], device: torch.device) -> Tensor:
    queued = device.type == "cuda"
    if len(parts) == 1 and isinstance(parts[0], Tensor):
        return parts[0].to(device, non_blocking=queued)
    counts = [part.shape[0] for part in parts]
    shape, is_cpu = (sum(counts), *parts[0].shape[1:]), device.type == "cpu"
    pixels = (
        torch.from_numpy(fresh(shape, np.uint8)) if is_cpu else torch.empty(shape, dtype=torch.uint8, device=device)
    )
    for place, part in zip(pixels.split(counts), parts, strict=True):
        if not isinstance(part, Tensor):
            part.convert_into(place)
        else:
            place.copy_(part, non_blocking=queued)
    return pixels


def _ids(parts: list[Tensor | Planes | Pooled]) -> NDArray[np.int64]:
    """A number for each frame of the joined clips, equal only for those that share a slot."""
    ids = [p.slots if isinstance(p, Pooled) else np.arange(p.shape[0] * p.shape[1]).reshape(p.shape[:2]) for p in parts]
    starts = np.cumsum([0, *(own.max() + 1 for own in ids)])
    return np.concatenate([own + start for own, start in zip(ids, starts, strict=False)])


class Upload:
    """Groups on their way to a device, and with `join`, joined where they have one shape.

    On CUDA the copies run on a stream of their own, beside the model's work.
    """

    def __init__(self, groups: list[Group], device: torch.device, *, join: bool = True) -> None:
        self.device, self._groups = device, list[Group]()
        items = sorted((item for group in groups for item in group.items if not item.view), key=lambda item: item.row)
        self.samples = [item.sample for item in items]  # By row.
        alike: dict[Any, list[Group]] = {}
        for number, group in enumerate(groups):
            alike.setdefault(_form(group) if join else number, []).append(group)
        with copying_to(device) if device.type == "cuda" else contextlib.nullcontext() as stream:
            for parts in alike.values():
                joined = Group([item for part in parts for item in part.items], parts[0].layouts)
                for kind in joined.layouts:
                    joined.pixels[kind] = _joined(pixels := [part.pixels[kind] for part in parts], device)
                    if any(isinstance(part, Pooled) for part in pixels):
                        joined.ids[kind] = _ids(pixels)
                self._groups.append(joined)
            self._copied = None if stream is None else stream.record_event()

    def take(self) -> list[Group]:
        """The groups as RGB, safe to use on the current stream. The host does not wait."""
        groups, self._groups = self._groups, []
        if self._copied is not None:
            current = torch.cuda.current_stream(self.device)
            current.wait_event(self._copied)
            for group in groups:
                for pixels in group.pixels.values():  # Or the copy stream could reuse memory that is being read.
                    cast(Tensor, pixels).record_stream(current)
        return groups
