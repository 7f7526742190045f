"""Launching CUDA kernels through CuPy, on torch's memory and current stream."""

import functools
from importlib import resources
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid.errors import StreamvidError

THREADS = 256  # Per block, unless a kernel says otherwise. Compiled into the sources.


def source(path: str, defines: tuple[tuple[str, int], ...] = ()) -> str:
    """The complete text of a kernel file, given its path below `streamvid/ops`."""
    folder = resources.files("streamvid.ops")
    lines = [f"#define {name} {value}" for name, value in (("THREADS", THREADS), *defines)]
    return "\n".join([*lines, *((folder / name).read_text(encoding="utf-8") for name in ("common.cuh", path))])


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        extra = "cuda" + (torch.version.cuda or "12").split(".")[0]
        raise StreamvidError(
            f"Ops on CUDA tensors need CuPy, which did not import ({error}). In the streamvid checkout run "
            f"pip install '.[{extra}]', or use device='cpu'."
        ) from error
    return cupy


@functools.cache
def _compiled(path: str, name: str, defines: tuple[tuple[str, int], ...]) -> Any:
    return import_cupy().RawKernel(source(path, defines), name, options=("--std=c++17",))


def _argument(value: Tensor | float) -> np.generic:
    if isinstance(value, Tensor):
        if not value.is_contiguous():
            raise ValueError("CUDA kernels take contiguous tensors.")
        return np.uint64(value.data_ptr())
    return np.float32(value) if isinstance(value, float) else np.int32(value)


class _StreamHandle:
    """A torch stream under the CUDA stream protocol, which not every supported torch implements."""

    def __init__(self, device: torch.device) -> None:
        self._pointer = torch.cuda.current_stream(device).cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._pointer


def _run(
    device: torch.device, kernel: tuple[Any, ...], blocks: int, threads: int, arguments: tuple[np.generic, ...]
) -> None:
    if device.type == "meta":
        return
    cupy = import_cupy()
    with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(_StreamHandle(device)):
        _compiled(*kernel)((blocks,), (threads,), arguments)


def launch(path: str, name: str, blocks: int, *args: Any, threads: int = THREADS, **defines: int) -> None:
    """Queue a kernel on a one-dimensional grid, on the device of its first argument.

    Tensors arrive as pointers, Python floats as float and ints as int. `defines` become macros.
    """
    if blocks:
        kernel = path, name, tuple(sorted((key, int(value)) for key, value in defines.items()))
        _run(args[0].device, kernel, blocks, threads, tuple(map(_argument, args)))


def launch_per_pixel(path: str, name: str, images: int, pixels: int, *args: Any, **defines: int) -> None:
    """Queue a kernel that starts with `PIXEL(n, i, pixels)`: one thread for pixel i of image n."""
    launch(path, name, images * -(-pixels // THREADS), *args, **defines)
