"""Dividing a loader's transforms and outputs between decoding and the device, and running the device's part."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.memory import Spares
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, InputTypeError, require_type, require_whole
from streamvid.loading.framing import Framing
from streamvid.loading.items import CROPPED, UNCROPPED, Group
from streamvid.ops import warp
from streamvid.outputs import RGB, Audio, Frames, Output, Scene
from streamvid.outputs.context import Context, Transform, followed
from streamvid.sampling import Sampler, Size, checked_size
from streamvid.sampling.samplers import MAX_VIEWS
from streamvid.transforms import Geometric, Normalize, RandomErasing
from streamvid.transforms.adapters import adapted
from streamvid.transforms.foreign.steering import leading
from streamvid.transforms.stacking import UnevenError, evened
from streamvid.transforms.views import Views

Outputs = Mapping[str, Output | Transform]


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
        if isinstance(output, Audio):
            continue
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


def _closing(steps: Sequence[tuple[str, Transform]]) -> list[tuple[str, Transform]]:
    """The steps for RGB outputs alone: a Normalize that only crops and flips follow, and any erasing after those."""
    erasing: list[tuple[str, Transform]] = []
    for purpose, step in reversed(steps):
        if not isinstance(step, RandomErasing):
            break
        erasing.insert(0, (purpose, dataclasses.replace(step, inplace=True)))  # Normalize makes a new tensor.
    before = reversed(steps[: len(steps) - len(erasing)])
    tail = itertools.takewhile(lambda step: isinstance(step[1], Geometric | Normalize), before)
    normalizing = [step for step in tail if isinstance(step[1], Normalize)][::-1]
    return normalizing + erasing if normalizing else []


def _moved_mask(mask: Tensor, move: Tensor) -> Tensor:
    """A mask (B, held, 1, H, W) after a move (B, 3, 3), which leaves it as it is where that is unknown."""
    known = move.where(move.isfinite().flatten(1).all(1)[:, None, None], torch.eye(3, device=move.device))
    return (warp(mask[:, :, 0].byte() * 255, known) == 255)[:, :, None]


class Pipeline:
    """Leading crops and flips go to the decoder, as `framing`. A closing Normalize is kept for RGB outputs."""

    def __init__(
        self, sampler: Sampler, size: Size | None, transforms: Sequence[Transform], outputs: Outputs | None
    ) -> None:
        require_type(Mapping | None, "a dict, as in {'flow': T.Flow()}", outputs=outputs)
        self._outputs: Outputs = {"rgb": RGB()} if outputs is None else dict(outputs)
        _check(transforms := adapted(transforms), self._outputs)
        steps = [(f"transform {place}", transform) for place, transform in enumerate(transforms)]
        counts = [step.count if isinstance(step, Views) else 1 for step in transforms]
        # The views that later steps make of each of a step's own, which all share its draws.
        self._later = {purpose: math.prod(counts[place + 1 :]) for place, (purpose, _) in enumerate(steps)}
        self.has_views = sampler.views is not None or any(isinstance(step, Views) for step in transforms)
        self._closing = _closing(steps)
        steps = [step for step in steps if step[0] not in dict(self._closing)]
        size = None if size is None else checked_size(size)
        steering = zip(dict(steps), leading(dict(steps).values(), size), strict=False)
        geometric = tuple((purpose, step, self._later[purpose]) for purpose, step in steering)
        self._on_device = steps[len(geometric) :]
        # A user's functions expect whole batches.
        self.has_callables = bool(self._on_device) or not all(isinstance(o, Output) for o in self._outputs.values())
        rates = {name: output.rate for name, output in self._outputs.items() if isinstance(output, Audio)}
        self.sounds, samplers, near = set(rates), tuple(sampler.each_view()), _neighbours(self._outputs.values())
        self.framing = Framing(samplers, size, geometric, math.prod(counts), near, tuple(set(rates.values())))
        if self.framing.views > MAX_VIEWS:
            raise InputError(f"That makes {self.framing.views:,} views of a sample; the limit is {MAX_VIEWS:,}.")

    def _for_step(self, ctx: Context, purpose: str, moves: list[Tensor]) -> Context:
        views = tuple(view // self._later[purpose] for view in ctx.views)
        return dataclasses.replace(ctx, purpose=purpose, views=views, moves=moves)

    def _augment(self, ctx: Context, frames: Frames) -> Frames:
        """`ctx.moves` is left with what moved the pixels."""
        if not self._on_device:
            return frames
        pixels, mask, moves = frames.pixels, frames.mask, list[Tensor]()
        # Outputs find frames by their place, and a mask has to fit them.
        kept = 5 if mask is not None else 2 if frames.layout.neighbours != (0,) else 1
        steps = ((transform, self._for_step(ctx, purpose, moves)) for purpose, transform in self._on_device)
        for transform, own in steps:
            told = len(moves)
            try:
                result = transform(pixels, own)
            except UnevenError as uneven:
                result = evened(uneven, steps if mask is None else ())
            if not isinstance(transform, Geometric):
                _require_start(transform, result, pixels.shape[:kept])
                if result.shape[-2:] != pixels.shape[-2:] and len(moves) == told:
                    moves.append(torch.full((len(pixels), 3, 3), math.nan, device=ctx.device))
                if mask is not None:
                    mask = functools.reduce(_moved_mask, moves[told:], mask)
            elif mask is not None:
                mask = transform(mask, dataclasses.replace(own, moves=[]))
            pixels = result
        ctx.moves[:] = moves
        return dataclasses.replace(frames, pixels=pixels, mask=mask, ids=None)

    def _finish(self, ctx: Context, clips: Tensor) -> Tensor:
        for purpose, transform in self._closing:
            clips = transform(clips, self._for_step(ctx, purpose, []))
        return clips

    def _scene(self, group: Group, ctx: Context) -> Scene:
        frames, views, crops = {}, [item.views for item in group.items], None
        for kind, layout in group.layouts.items():
            pixels = cast(Tensor, group.pixels[kind])
            frames[kind] = Frames(pixels, layout, (layout.runs * layout.length,), ids=group.ids.get(kind))
        if UNCROPPED in frames:
            crops = np.stack([view[CROPPED].matrix() @ np.linalg.inv(view[UNCROPPED].matrix()) for view in views])
        samplers, copies = self.framing.samplers, self.framing.copies
        return Scene(
            ctx,
            np.stack([item.numbers for item in group.items]),
            frames.get(CROPPED),
            frames.get(UNCROPPED),
            crops,
            views[0][CROPPED].size,
            functools.partial(self._augment, ctx),
            functools.partial(self._finish, ctx),
            np.array([samplers[item.view // copies].at for item in group.items]) if len(samplers) > 1 else None,
            [item.sounds for item in group.items],
            copies,
        )

    def run(self, group: Group, ctx: Context) -> tuple[dict[str, Tensor], Tensor]:
        """The outputs for a group that is on its device, and the matrices from stored pixels to theirs."""
        self._spares = Spares.here()  # So that they last from one epoch to the next.
        scene, results = self._scene(group, ctx), {}
        for name, output in self._outputs.items():
            if isinstance(output, Output):
                results[name] = scene.get(output)
                _require_start(output, results[name], (len(group.items),))
                results |= {f"{name}.{key}": value for key, value in output.extras(scene).items()}
            else:  # It gets a copy, since it may work in place on what other outputs read.
                results[name] = output(
                    scene.get(RGB()).clone(), dataclasses.replace(ctx, purpose=f"output {name}", moves=[])
                )
        matrices = upload(np.stack([item.views[CROPPED].matrix() for item in group.items]), ctx.device, torch.float32)
        return results, followed(matrices, ctx.moves)
