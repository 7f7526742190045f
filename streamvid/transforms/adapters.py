"""Other libraries' transforms, in the form that a loader takes. Neither library is imported unless one is given."""

import contextlib
import inspect
import re
from collections.abc import Iterable
from typing import Any

from torch import nn

from streamvid.errors import InputTypeError, require_type
from streamvid.outputs.context import Transform
from streamvid.transforms.colour import Normalize
from streamvid.transforms.foreign.running import EachClip, FloatNormalize, ToUnit


def _comes_from(transform: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(transform).__mro__)


def _signature(transform: Any) -> inspect.Signature:
    return inspect.signature(transform.forward if isinstance(transform, nn.Module) else transform)


def _takes(transform: Any, count: int) -> bool:
    """Whether it can be called with this many arguments, as far as can be told."""
    with contextlib.suppress(TypeError, ValueError):
        signature = _signature(transform)
        try:
            signature.bind(*[None] * count)
        except TypeError:
            return False
    return True


def _takes_context(transform: Any) -> bool:
    """Whether it has a second argument, whose default or annotation does not show it to be something else."""
    with contextlib.suppress(TypeError, ValueError, IndexError):
        second = list(_signature(transform).parameters.values())[1]
        if second.default is not second.empty and second.name not in ("ctx", "context"):
            fits = second.annotation is second.empty or re.search("Context|Any|object", str(second.annotation))
            if second.kind is not second.KEYWORD_ONLY and (second.default is not None or not fits):
                return False
    return _takes(transform, 2)


def _steps(transform: Any, *, nested: bool) -> list[Transform]:
    if type(transform) is nn.Sequential:
        return _members(transform)
    if _comes_from(transform, "torchvision"):
        from streamvid.transforms.foreign import from_torchvision

        return from_torchvision.steps(transform, _members)
    if _comes_from(transform, "kornia"):
        from streamvid.transforms.foreign import from_kornia

        return from_kornia.steps(transform, _members)
    if isinstance(transform, type) or _comes_from(transform, "streamvid") or not _takes(transform, 1):
        return [transform]
    # Another library's container calls its members with a clip alone.
    if nested or (isinstance(transform, nn.Module) and not _takes_context(transform)):
        return [EachClip(transform)]
    if not _takes_context(transform):
        raise InputTypeError(
            f"transforms takes callables (clips, ctx), but {transform!r} takes no ctx. "
            "Add ctx to work on whole batches, or wrap it in torchvision's v2.Lambda to work on each clip."
        )
    return [transform]


def _members(transforms: Iterable[Any], *, nested: bool = True) -> list[Transform]:
    steps: list[Transform] = []
    for step in (step for transform in transforms for step in _steps(transform, nested=nested)):
        if isinstance(step, FloatNormalize) and steps and isinstance(steps[-1], ToUnit):
            steps[-1] = Normalize(step.mean, step.std, max_value=1)
        else:
            steps.append(step)
    return steps


def adapted(transforms: Any) -> list[Transform]:
    """A list of transforms, or one of another library's, as callables `(clips, ctx)`."""
    if isinstance(transforms, nn.Sequential) or any(
        _comes_from(transforms, name) for name in ("torchvision", "kornia")
    ):
        transforms = [transforms]
    require_type(Iterable, "a list, as in [T.RandomFlip()]", transforms=transforms)
    return _members(transforms, nested=False)
