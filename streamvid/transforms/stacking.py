"""Clips whose sizes differ after one step. They go on one by one, until a later step makes them alike."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.errors import InputError
from streamvid.outputs.context import Context, Transform, followed


class UnevenError(InputError):
    """A step has done its work, but its `clips` cannot be stacked."""

    clips: Sequence[Tensor] = ()


def name_of(transform: Any) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def _forms(clips: Sequence[Tensor]) -> set[tuple[torch.dtype, tuple[int, ...]]]:
    return {(clip.dtype, tuple(clip.shape)) for clip in clips}


def stacked(maker: Any, clips: Sequence[Tensor]) -> Tensor:
    if len(forms := _forms(clips)) > 1:
        first, second, *_ = sorted(f"{dtype} {shape}" for dtype, shape in forms)
        error = UnevenError(
            f"{name_of(maker)} made clips that cannot share a batch: {first} and {second}. "
            "Follow it with a crop or resize to one size, or give it settings under which all have one size and type."
        )
        error.clips = clips
        raise error
    return torch.stack(list(clips))


def one_by_one(
    clips: Iterable[Tensor], programs: Iterable[Sequence[tuple[str, Transform]]], ctx: Context
) -> list[Tensor]:
    """Each clip through its own steps, which come with the purposes that seed their draws."""
    results, matrices, identity = [], [], upload(np.eye(3)[None], ctx.device, torch.float32)
    for row, (clip, steps) in enumerate(zip(clips, programs, strict=True)):
        batch, own = clip[None], dataclasses.replace(ctx, moves=[])
        for purpose, step in steps:
            batch = step(batch, own.part(slice(row, row + 1), purpose=purpose))
        results.append(batch[0])
        matrices.append(followed(identity, own.moves))
    ctx.moved(torch.cat(matrices))
    return results


def evened(uneven: UnevenError, later: Iterable[tuple[Transform, Context]]) -> Tensor:
    """The batch, after as few of the `later` steps as make its clips alike."""
    clips = uneven.clips
    for step, ctx in later:
        if not any(kind.__module__.startswith("streamvid.") for kind in type(step).__mro__):
            break  # A user's function expects the whole batch.
        clips = one_by_one(clips, [[(ctx.purpose, step)]] * len(clips), ctx)
        if len(_forms(clips)) == 1:
            return torch.stack(clips)
    raise uneven
