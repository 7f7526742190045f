"""Kornia's modules, which take floats from 0 to 1 and draw for each picture."""

import copy
from dataclasses import dataclass
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from torch import Tensor

from streamvid.errors import InputError
from streamvid.outputs.context import Transform
from streamvid.transforms.colour import Normalize
from streamvid.transforms.foreign.running import MIXES, UNKNOWN, Choosing, EachClip, Members, seeded

_REFUSED = {
    K.MixAugmentationBaseV2: MIXES,
    K.AugmentationBase3D: "takes time for depth. Use its 2D form, which treats a clip's frames alike.",
}
_STILL_PACKAGES = ("kornia.color.", "kornia.enhance.", "kornia.filters.")


@dataclass(frozen=True, eq=False)
class _Theirs(EachClip):
    gives_pictures: bool  # Whether its results still run from 0 to 1, and so can be uint8 again.

    def _run(self, frames: Tensor, seed: int) -> Any:
        # Only Kornia's own classes are known to heed `same_on_batch`.
        if isinstance(self.transform, K.AugmentationBase2D) and type(self.transform).__module__.startswith("kornia."):
            return self.transform(frames)
        results = []
        for frame in frames.split(1):  # Nothing else makes every module draw the same for all.
            with seeded(seed, frames.device):
                results.append(self.transform(frame))
        return torch.cat(results)

    def apply(self, clip: Tensor, seed: int) -> tuple[Any, Any]:
        is_bytes = clip.dtype == torch.uint8
        with torch.no_grad():
            result = self._run(clip / 255 if is_bytes else clip, seed)
            if is_bytes and self.gives_pictures:
                result = (result * 255).round_().clamp_(0, 255).byte()
            is_filter = type(self.transform).__module__.startswith(_STILL_PACKAGES) and isinstance(result, Tensor)
            if isinstance(self.transform, K.IntensityAugmentationBase2D) or (
                is_filter and result.shape[-2:] == clip.shape[-2:]
            ):
                return result, np.eye(3)
            if isinstance(self.transform, K.GeometricAugmentationBase2D):
                return result, self.transform.transform_matrix[0].detach()
            return result, UNKNOWN


def _choose(container: Any) -> list[int]:
    names = [name for name, _ in container.named_children()]
    return [names.index(name) for name, _ in container.get_forward_sequence()]


def _require_usable(transform: Any) -> None:
    if not isinstance(transform, torch.nn.Module):
        raise InputError(f"Kornia's {type(transform).__name__} is not a transform. Use one of kornia.augmentation.")
    for part in transform.modules():
        for refused, reason in _REFUSED.items():
            if isinstance(part, refused) and not isinstance(part, K.RandomJigsaw):  # It mixes one picture's parts.
                raise InputError(f"Kornia's {type(part).__name__} {reason}")


def steps(transform: Any, members: Members) -> list[Transform]:
    _require_usable(transform)
    if type(transform) in (K.AugmentationSequential, K.ImageSequential, K.VideoSequential):
        if not getattr(transform, "same_on_frame", True):
            raise InputError("A loader treats a clip's frames alike. Give VideoSequential same_on_frame=True.")
        if not transform.random_apply:
            return members(transform)
        return [Choosing(transform, [members([member]) for member in transform.children()], _choose)]
    if type(transform) is K.Normalize and transform.p == transform.p_batch == 1:
        mean, std = (torch.as_tensor(transform.flags[name]).tolist() for name in ("mean", "std"))
        return [Normalize(mean, std, max_value=1)]
    own = copy.deepcopy(transform)
    if isinstance(own, K.AugmentationBase2D):
        own.same_on_batch = True
    augments = any(kind.__module__.startswith(K.__name__) for kind in type(own).__mro__)
    return [_Theirs(own, augments and not any(isinstance(part, K.Normalize | K.Denormalize) for part in own.modules()))]
