"""Spreading CPU work over threads, with torch's own asleep."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from streamvid._kernels.memory import fresh

_SMALL_BYTES = 1 << 22  # The allocator itself uses less than this again.

Result = TypeVar("Result")


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _keep_torch_serial(openmp: ThreadpoolController) -> None:
    """For this thread alone. OpenMP's threads spin while they wait, on cores that our threads and workers need."""
    torch.get_num_threads()  # A thread's first call sets its count, and would undo the limit.
    openmp.limit(limits=1)


def in_threads(work: Callable[[slice], Result], count: int, *, max_items: int | None = None) -> list[Result]:
    """Call `work` on slices of range(count), each at most `max_items` long, on torch's number of threads.

    Inside them, that number is 1. The threads end with the call, so a later fork is safe.
    """
    threads = torch.get_num_threads()
    pieces = min(threads * (-(-count // (max_items * threads)) if max_items else 1), count)  # As many for each thread.
    parts = [slice(count * n // pieces, count * (n + 1) // pieces) for n in range(pieces)]
    if threads == 1 or len(parts) <= 1:
        return list(map(work, parts))
    inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def in_the_callers_mode(part: slice) -> Result:
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return work(part)

    # The libraries are found before the threads start, since that search can deadlock with an import in one of them.
    with ThreadPoolExecutor(threads, initializer=_keep_torch_serial, initargs=(_openmp(),)) as pool:
        return list(pool.map(in_the_callers_mode, parts))


def in_chunks(work: Callable[[slice], Result], count: int, max_items: int, *, threaded: bool) -> list[Result]:
    """Call `work` on slices of range(count), each at most `max_items` long but never empty, in turn or on threads."""
    max_items = max(max_items, 1)
    if threaded:
        return in_threads(work, count, max_items=max_items)
    return [work(slice(start, start + max_items)) for start in range(0, count, max_items)]


def _suits_numpy(values: Tensor) -> bool:
    return values.is_cpu and values.dtype in (torch.uint8, torch.bool, torch.float32) and not values.requires_grad


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, but one part is not copied. On the CPU it touches no new pages, and wakes no thread of torch's."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if sum(part.nbytes for part in parts) < _SMALL_BYTES or not all(
        _suits_numpy(p) and p.dtype == first.dtype for p in parts
    ):
        return torch.cat(list(parts))
    sources, ends = [part.numpy() for part in parts], np.cumsum([len(part) for part in parts])
    whole = fresh((ends[-1], *first.shape[1:]), sources[0].dtype)
    places = np.split(whole, ends[:-1])
    in_threads(lambda some: list(map(np.copyto, places[some], sources[some])), len(parts))
    return torch.from_numpy(whole)


def take(values: Tensor, rows: Tensor, out: Tensor | None = None) -> Tensor:
    """`values[rows]`, for rows in range. On the CPU it leaves torch's threads asleep, as they would slow ours."""
    if not _suits_numpy(values):
        return torch.index_select(values, 0, rows, out=out)
    source, places = values.contiguous().numpy(), rows.numpy()
    taken = np.empty((len(places), *source.shape[1:]), source.dtype) if out is None else out.numpy()
    # In its default mode, NumPy would write to a buffer first.
    in_threads(lambda part: source.take(places[part], 0, taken[part], "clip"), len(places))
    return torch.from_numpy(taken)
