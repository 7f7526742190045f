"""Dividing a loader's transforms and outputs between decoding and the device, and running the device's part."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from torch import Tensor

from streamvid.errors import InputError, InputTypeError, require_type, require_whole
from streamvid.loading.items import CROPPED, UNCROPPED, Group
from streamvid.outputs import RGB, Frames, Output, Scene
from streamvid.outputs.context import Context, Transform
from streamvid.sampling import Size, View, checked_size, generator
from streamvid.transforms import Geometric, Normalize
from streamvid.transforms.adapters import adapted

Outputs = Mapping[str, Output | Transform]


@dataclass(frozen=True)
class Framing:
    """The part of a pipeline that decoding needs. It holds no function, so any start method can send it."""

    size: Size | None
    steps: tuple[tuple[str, Geometric], ...]  # Each with the purpose that seeds its draws.
    neighbours: Mapping[str, tuple[int, ...]]  # For CROPPED and UNCROPPED frames, where an output reads them.

    def views(self, stored: tuple[int, int], aspect: float, key: tuple[int, int, int]) -> dict[str, View]:
        """The CROPPED and UNCROPPED view of a video. `key` is (seed, epoch, sample)."""
        view = whole = View.whole(stored, self.size, aspect)
        for purpose, step in self.steps:
            view = step.placed(view, generator(*key, purpose))
        return {CROPPED: view, UNCROPPED: whole}


def _check(transforms: Sequence[Transform], outputs: Outputs) -> None:
    for transform in transforms:
        if isinstance(transform, Output | type) or not callable(transform):
            hint = "Is it one of the outputs, or a class that was not called?"
            raise InputTypeError(f"transforms takes callables (clips, ctx), not {transform!r}. {hint}")
    for name, output in outputs.items():
        if isinstance(output, type) or not (isinstance(output, Output) or callable(output)):
            raise InputTypeError(
                f"outputs[{name!r}] must be like T.Flow(), or a callable (clips, ctx), not {output!r}."
            )


def _neighbours(outputs: Iterable[Output | Transform]) -> dict[str, tuple[int, ...]]:
    needed: dict[str, set[int]] = {}
    for output in outputs:
        reader = output if isinstance(output, Output) else RGB()
        require_type(Iterable, "a tuple of distances", neighbours=reader.neighbours)
        for distance in reader.neighbours:
            require_whole(neighbours=distance)
        needed.setdefault(UNCROPPED if reader.uncropped else CROPPED, {0}).update(map(int, reader.neighbours))
    return {kind: tuple(sorted(distances)) for kind, distances in needed.items()} or {CROPPED: (0,)}


def _require_start(maker: object, result: object, shape: tuple[int, ...]) -> None:
    if not isinstance(result, Tensor) or result.shape[: len(shape)] != shape:
        got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise InputError(f"{maker!r} must return a tensor whose shape starts {tuple(shape)}, not {got}.")


class Pipeline:
    """Leading crops and flips go to the decoder, as `framing`. A closing Normalize is kept for RGB outputs."""

    def __init__(self, size: Size | None, transforms: Sequence[Transform], outputs: Outputs | None) -> None:
        require_type(Iterable, "a list, as in [T.RandomFlip()]", transforms=transforms)
        require_type(Mapping | None, "a dict, as in {'flow': T.Flow()}", outputs=outputs)
        self._outputs: Outputs = {"rgb": RGB()} if outputs is None else dict(outputs)
        _check(transforms := adapted(transforms), self._outputs)
        steps = [(f"transform {place}", transform) for place, transform in enumerate(transforms)]
        tail = itertools.takewhile(lambda step: isinstance(step[1], Geometric | Normalize), reversed(steps))
        self._closing = [step for step in tail if isinstance(step[1], Normalize)][::-1]
        steps = [step for step in steps if step not in self._closing]
        leading = itertools.takewhile(lambda step: isinstance(step[1], Geometric), steps)
        geometric = tuple((purpose, step) for purpose, step in leading if isinstance(step, Geometric))
        self._on_device = steps[len(geometric) :]
        # A user's functions expect whole batches.
        self.has_callables = bool(self._on_device) or not all(isinstance(o, Output) for o in self._outputs.values())
        size = None if size is None else checked_size(size)
        self.framing = Framing(size, geometric, _neighbours(self._outputs.values()))

    def _augment(self, ctx: Context, frames: Frames) -> Frames:
        pixels, mask = frames.pixels, frames.mask
        # Outputs find frames by their place, and a mask has to fit them.
        kept = 5 if mask is not None else 2 if frames.layout.neighbours != (0,) else 1
        for purpose, transform in self._on_device:
            result = transform(pixels, ctx.part(purpose=purpose))
            if not isinstance(transform, Geometric):
                _require_start(transform, result, pixels.shape[:kept])
            elif mask is not None:
                mask = transform(mask, ctx.part(purpose=purpose))
            pixels = result
        return dataclasses.replace(frames, pixels=pixels, mask=mask)

    def _finish(self, ctx: Context, clips: Tensor) -> Tensor:
        for purpose, transform in self._closing:
            clips = transform(clips, ctx.part(purpose=purpose))
        return clips

    def _scene(self, group: Group, ctx: Context) -> Scene:
        frames, views, crops = {}, [item.views for item in group.items], None
        for kind, layout in group.layouts.items():
            pixels = cast(Tensor, group.pixels[kind])
            frames[kind] = Frames(pixels, layout, (layout.runs * layout.length,))
        if UNCROPPED in frames:
            crops = np.stack([view[CROPPED].matrix() @ np.linalg.inv(view[UNCROPPED].matrix()) for view in views])
        return Scene(
            ctx,
            np.stack([item.numbers for item in group.items]),
            frames.get(CROPPED),
            frames.get(UNCROPPED),
            crops,
            views[0][CROPPED].size,
            functools.partial(self._augment, ctx),
            functools.partial(self._finish, ctx),
        )

    def run(self, group: Group, ctx: Context) -> dict[str, Tensor]:
        """The outputs for a group that is on its device."""
        scene, results = self._scene(group, ctx), {}
        for name, output in self._outputs.items():
            if isinstance(output, Output):
                results[name] = scene.get(output)
                _require_start(output, results[name], (len(group.items),))
                results |= {f"{name}.{key}": value for key, value in output.extras(scene).items()}
            else:  # It gets a copy, since it may work in place on what other outputs read.
                results[name] = output(scene.get(RGB()).clone(), ctx.part(purpose=f"output {name}"))
        return results
