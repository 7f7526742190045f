"""Running each clip's steps, on any device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.memory import fresh
from streamvid._kernels.threads import in_threads
from streamvid._kernels.transfer import upload
from streamvid.ops import cuda, dispatch
from streamvid.ops.adjusting import cpu, portable, steps
from streamvid.ops.adjusting.steps import Kind, Step

_SOURCE = "adjusting/adjust.cu"
_MACROS = {kind.name: kind for kind in Kind} | {
    name: getattr(steps, name) for name in ("KIND", "AMOUNT", "REST", "INVERSE", "FILL", "FILLED", "COLUMNS")
}


def _on_cpu(clips: Tensor, table: NDArray[np.float32]) -> Tensor:
    frames, out, length = clips.flatten(0, 1).numpy(), fresh(clips.shape, np.uint8), clips.shape[1]
    results = out.reshape(frames.shape)
    in_threads(lambda part: cpu.adjust(frames[part], table, part.start, length, results[part]), len(frames))
    return torch.from_numpy(out)


def _on_cuda(clips: Tensor, table: NDArray[np.float32]) -> Tensor:
    """At most two launches for each step of the longest program, whatever the size of the batch."""
    count, length, _, height, width = clips.shape
    frames, sizes, table = count * length, (length, height, width), np.ascontiguousarray(table.swapaxes(0, 1))
    levels, buffers = clips.new_empty((frames, 3, 256)), [torch.empty_like(clips) for _ in table[:2]]
    for place, (kinds, rows) in enumerate(zip(table[..., steps.KIND], upload(table, clips.device), strict=True)):
        if ((kinds >= Kind.BRIGHTNESS) & (kinds <= Kind.EQUALIZE)).any():
            cuda.launch(_SOURCE, "tabulate", 3 * frames, clips, rows, levels, *sizes, **_MACROS)
        out = buffers[place % 2]
        cuda.launch_per_pixel(_SOURCE, "apply", frames, height * width, clips, rows, levels, out, *sizes, **_MACROS)
        clips = out
    return clips


def adjust(clips: Tensor, programs: Sequence[Sequence[Step]]) -> Tensor:
    """Apply each clip's own steps, in order, to all its frames: uint8 (B, ..., 3, H, W), which are left as they are."""
    table = steps.tabulated(programs)
    if not table.size or not clips.numel():
        return clips
    run = _on_cuda if dispatch.uses_cuda(clips) else _on_cpu if clips.is_cpu else portable.adjust
    shape = len(clips), math.prod(clips.shape[1:-3]), *clips.shape[-3:]
    return run(clips.contiguous().view(shape), table).view(clips.shape)
