"""Other libraries' transforms, in the form that a loader takes. Neither library is imported unless one is given."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from streamvid.outputs.context import Transform
from streamvid.transforms.colour import Normalize
from streamvid.transforms.foreign.running import EachClip, FloatNormalize, ToUnit


def _comes_from(transform: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(transform).__mro__)


def _steps(transform: Any, *, nested: bool) -> list[Transform]:
    if type(transform) is nn.Sequential:
        return _members(transform)
    if _comes_from(transform, "torchvision"):
        from streamvid.transforms.foreign import from_torchvision

        return from_torchvision.steps(transform, _members)
    if _comes_from(transform, "kornia"):
        from streamvid.transforms.foreign import from_kornia

        return from_kornia.steps(transform, _members)
    # Another library's container calls its members with a clip alone.
    return [EachClip(transform) if nested and not _comes_from(transform, "streamvid") else transform]


def _members(transforms: Iterable[Any]) -> list[Transform]:
    return adapted(transforms, nested=True)


def adapted(transforms: Iterable[Any], *, nested: bool = False) -> list[Transform]:
    """Each as none, one or more callables `(clips, ctx)`."""
    steps: list[Transform] = []
    for step in (step for transform in transforms for step in _steps(transform, nested=nested)):
        if isinstance(step, FloatNormalize) and steps and isinstance(steps[-1], ToUnit):
            steps[-1] = Normalize(step.mean, step.std, max_value=1)
        else:
            steps.append(step)
    return steps
