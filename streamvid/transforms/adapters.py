"""Other libraries' transforms, in the form that a loader takes."""

from collections.abc import Iterable
from typing import Any

from streamvid.outputs.context import Transform


def adapted(transforms: Iterable[Any]) -> list[Transform]:
    """Each as one or more callables `(clips, ctx)`."""
    return list(transforms)
