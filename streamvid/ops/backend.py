"""Choosing the kernels for a tensor's device, and spreading CPU work over threads."""

import functools
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from streamvid.ops import cuda

Result = TypeVar("Result")
Op = TypeVar("Op", bound=Callable[..., Any])


def uses_cuda(tensor: Tensor) -> bool:
    """Whether the CUDA kernels serve this tensor. On `meta`, their drivers run and launch nothing."""
    return tensor.is_meta or (tensor.is_cuda and cuda.cupy_fault() is None)


@functools.cache
def _announce_cpu(device_type: str) -> None:
    cause = cuda.cupy_fault() if device_type == "cuda" else f"It has no {device_type} kernels."
    logging.getLogger("streamvid").warning("streamvid uses its CPU kernels, which are slower. %s", cause)


def _moved(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, tuple):
        parts = [_moved(part, device) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return value.to(device) if isinstance(value, Tensor) else value


def _public(function: Op, stays: Callable[[Tensor], bool]) -> Op:
    name = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        first = args[0] if args else options.get(name)
        first = first[0] if isinstance(first, tuple) and first else first
        if not isinstance(first, Tensor):
            raise TypeError(f"{function.__name__} takes torch tensors. Convert arrays with torch.from_numpy.")
        if not first.is_cpu and not stays(first):
            _announce_cpu(first.device.type)
            on_cpu = {name: _moved(value, "cpu") for name, value in options.items()}
            return _moved(call(*_moved(args, "cpu"), **on_cpu), first.device)
        with torch.no_grad(), torch.autocast("cuda" if first.is_cuda else "cpu", enabled=False):
            return function(*args, **options)

    return cast(Op, call)


def op(function: Op) -> Op:
    """Make a driver public: no gradients, no autocast, and the CPU for accelerators other than CUDA."""
    return _public(function, lambda tensor: tensor.is_cuda or tensor.is_meta)


def kernel_op(function: Op) -> Op:
    """Likewise, for a driver that launches our kernels. Without CuPy, CUDA tensors too go to the CPU and back."""
    return _public(function, uses_cuda)


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _keep_torch_serial(openmp: ThreadpoolController) -> None:
    """For this thread alone. OpenMP's threads spin while they wait, on cores that our threads and workers need."""
    torch.get_num_threads()  # A thread's first call sets its count, and would undo the limit.
    openmp.limit(limits=1)


def in_threads(work: Callable[[slice], Result], count: int, *, most: int | None = None) -> list[Result]:
    """Call `work` on slices of range(count), each at most `most` long, on torch's number of threads.

    Inside them, that number is 1. The threads end with the call, so a later fork is safe.
    """
    threads = torch.get_num_threads()
    pieces = min(threads * (-(-count // (most * threads)) if most else 1), count)  # As many for each thread.
    parts = [slice(count * n // pieces, count * (n + 1) // pieces) for n in range(pieces)]
    if threads == 1 or len(parts) <= 1:
        return list(map(work, parts))
    # The libraries are found before the threads start, since that search can deadlock with an import in one of them.
    with ThreadPoolExecutor(threads, initializer=_keep_torch_serial, initargs=(_openmp(),)) as pool:
        return list(pool.map(torch.inference_mode(torch.is_inference_mode_enabled())(work), parts))


def in_chunks(work: Callable[[slice], Result], count: int, most: int, *, threaded: bool) -> list[Result]:
    """Call `work` on slices of range(count), each at most `most` long but never empty, in turn or on threads."""
    most = max(most, 1)
    if threaded:
        return in_threads(work, count, most=most)
    return [work(slice(start, start + most)) for start in range(0, count, most)]


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers or a tensor, on `device`, without waiting for it. A tensor must not change afterwards."""
    tensor = torch.as_tensor(values if isinstance(values, Tensor) else np.asarray(values), dtype=dtype)
    if not tensor.is_cpu or device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device):  # Pinning needs a context, and would open one on the current device.
        return tensor.pin_memory().to(device, non_blocking=True)


def take(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, for rows in range. On the CPU it leaves torch's threads asleep, as they would slow ours."""
    if values.device.type != "cpu" or values.dtype not in (torch.uint8, torch.float32) or values.requires_grad:
        return values.index_select(0, rows)
    source, places = values.contiguous().numpy(), rows.numpy()
    out = np.empty((len(places), *source.shape[1:]), source.dtype)
    # In its default mode, NumPy would write to a buffer first.
    in_threads(lambda part: source.take(places[part], 0, out[part], "clip"), len(places))
    return torch.from_numpy(out)


def check_frames(name: str, frames: Tensor) -> None:
    """Raise ValueError unless `frames` is uint8 (N, 1 or 3, H, W)."""
    if frames.dtype != torch.uint8 or frames.ndim != 4 or frames.shape[1] not in (1, 3) or 0 in frames.shape[2:]:
        raise ValueError(f"{name} must be uint8 (N, 1 or 3, H, W), not {frames.dtype} {tuple(frames.shape)}.")


def check_frame_pairs(first: Tensor, second: Tensor) -> None:
    check_frames("Frames", first)
    check_frames("Frames", second)
    if first.shape != second.shape or first.device != second.device:
        raise ValueError(
            f"Both sets of frames need one shape and device, not {tuple(first.shape)} on {first.device} "
            f"and {tuple(second.shape)} on {second.device}."
        )
