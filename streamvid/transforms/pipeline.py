"""Dividing a loader's transforms and outputs between decoding and the device, and running the device's part."""

import dataclasses
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from streamvid.errors import InputError, require_positive
from streamvid.sampling import Layout, Size, View, generator
from streamvid.transforms.colour import Normalize
from streamvid.transforms.context import Context, Transform
from streamvid.transforms.geometry import Geometric
from streamvid.transforms.outputs import RGB
from streamvid.transforms.scene import Frames, Output, Scene

Outputs = Mapping[str, Output | Transform]


@dataclass(frozen=True)
class Framing:
    """The part of a pipeline that decoding needs. It holds no user code, so any start method can send it."""

    size: Size | None
    steps: tuple[tuple[str, Geometric], ...]  # Each with the purpose that seeds its draws.
    neighbours: tuple[int, ...]
    whole: bool  # Whether frames are decoded whole, because a stabiliser applies the crops as it warps.

    def views(self, stored: tuple[int, int], aspect: float, key: tuple[int, int, int]) -> tuple[View, View | None]:
        """The view to decode, and the view of that which is left for the device. `key` is (seed, epoch, sample)."""
        scaled = View.whole(stored, self.size, aspect)
        view = View.whole(scaled.size) if self.whole else scaled
        for purpose, step in self.steps:
            view = step.place(view, generator(*key, purpose))
        return (scaled, view) if self.whole else (view, None)


def _checked_size(size: Size | None) -> Size | None:
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, Sequence) else (size,)
    if len(sides) not in (1, 2):
        raise InputError(f"size must be None, a short side or (height, width), not {size!r}.")
    require_positive(size=min(sides))
    return operator.index(sides[0]) if len(sides) == 1 else (operator.index(sides[0]), operator.index(sides[1]))


class Pipeline:
    def __init__(self, size: Size | None, transforms: Sequence[Transform], outputs: Outputs | None) -> None:
        self._outputs: Outputs = {"rgb": RGB()} if outputs is None else dict(outputs)
        for transform in transforms:
            if isinstance(transform, Output) or not callable(transform):
                raise TypeError(
                    f"transforms takes callables (clips, ctx), not {transform!r}. Is it one of the outputs?"
                )
        for name, output in self._outputs.items():
            if isinstance(output, type) or not (isinstance(output, Output) or callable(output)):
                raise TypeError(f"outputs[{name!r}] must be like T.Flow(), or a callable (clips, ctx), not {output!r}.")
        derived = [output for output in self._outputs.values() if isinstance(output, Output)]
        whole = any(output.stabiliser is not None for output in derived)

        steps = [(f"transform {place}", transform) for place, transform in enumerate(transforms)]
        tail = itertools.takewhile(lambda step: isinstance(step[1], Geometric | Normalize), reversed(steps))
        finish = [step for step in tail if isinstance(step[1], Normalize)][::-1]
        steps = [step for step in steps if step not in finish]
        framed = steps if whole else itertools.takewhile(lambda step: isinstance(step[1], Geometric), steps)
        geometric = tuple((purpose, step) for purpose, step in framed if isinstance(step, Geometric))
        self._finish = [transform for _, transform in finish]
        self._on_device = [step for step in steps if step not in geometric]
        self.has_callables = bool(self._on_device) or len(derived) < len(self._outputs)  # They expect whole batches.
        neighbours = {0}.union(*(output.neighbours for output in derived))
        self.framing = Framing(_checked_size(size), geometric, tuple(sorted(neighbours)), whole)

    def run(
        self, pixels: Tensor, layout: Layout, views: Sequence[View] | None, numbers: NDArray[np.int64], ctx: Context
    ) -> dict[str, Tensor]:
        """The outputs for decoded frames (B, held, 3, H, W)."""
        # Outputs find frames by their place, and a stabiliser's views were drawn for the decoded size.
        kept = 5 if self.framing.whole else 2 if self.framing.neighbours != (0,) else 1
        for purpose, transform in self._on_device:
            result = transform(pixels, dataclasses.replace(ctx, purpose=purpose))
            if not isinstance(result, Tensor) or result.shape[:kept] != pixels.shape[:kept]:
                got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise ValueError(
                    f"{transform!r} must return a tensor whose shape starts {tuple(pixels.shape[:kept])}, not {got}."
                )
            pixels = result
        scene = Scene(Frames(pixels, layout, (layout.runs * layout.length,)), views, numbers, self._finish, ctx)
        results = {}
        for name, output in self._outputs.items():
            if not isinstance(output, Output):
                # A copy, since the callable may work in place on what other outputs read.
                results[name] = output(scene.get(RGB()).clone(), dataclasses.replace(ctx, purpose=f"output {name}"))
                continue
            results[name] = scene.get(output)
            if output.stabiliser is not None:
                results |= {f"{name}.{key}": value for key, value in scene.stabilised(output.stabiliser)[1].items()}
        return results
