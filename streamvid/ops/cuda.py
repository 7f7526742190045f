"""Launching CUDA kernels through CuPy, on torch's memory and current stream."""

import functools
import types
from importlib import resources
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid.errors import InputError

THREADS = 256  # Per block, unless a launch defines another number.


def source(path: str, defines: tuple[tuple[str, int], ...] = ()) -> str:
    """The complete text of a kernel file, given its path below `streamvid/ops`."""
    folder = resources.files("streamvid.ops")
    lines = [f"#define {name} {int(value)}" for name, value in {"THREADS": THREADS, **dict(defines)}.items()]
    return "\n".join([*lines, *((folder / name).read_text(encoding="utf-8") for name in ("common.cuh", path))])


def extra() -> str | None:
    """The package's extra whose CuPy matches torch, or None if torch was built without CUDA."""
    return f"cuda{torch.version.cuda.split('.')[0]}" if torch.version.cuda else None


@functools.cache
def cupy_fault() -> str | None:
    """Why CuPy cannot compile kernels here, with the remedy; None if it can."""
    try:
        import cupy

        cupy.cuda.nvrtc.getVersion()  # A CuPy for another CUDA imports, and fails only here.
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        remedy = f"In the streamvid checkout, run: pip install '.[{extra()}]'" if extra() else "It needs NVIDIA's CUDA."
        if isinstance(error, OSError) and error.errno is not None:
            remedy = "Set CUPY_CACHE_DIR to a folder that can be written."
        return f"CuPy did not load ({cause}). {remedy}"
    return None


@functools.cache
def _compiled(path: str, name: str, defines: tuple[tuple[str, int], ...]) -> Any:
    import cupy

    return cupy.RawKernel(source(path, defines), name, options=("--std=c++17",))


def _argument(value: Tensor | float, device: torch.device) -> np.generic:
    if isinstance(value, float):
        return np.float32(value)
    if isinstance(value, int) or not isinstance(value, Tensor):  # The second test is the slow one.
        return np.int32(value)
    if value.device != device:
        raise InputError(f"The tensors must be on one device, not on {device} and {value.device}.")
    if not value.is_contiguous():
        raise InputError("CUDA kernels take contiguous tensors.")
    return np.uint64(value.data_ptr())


@functools.lru_cache(maxsize=256)
def _cupy_stream(index: int, pointer: int) -> Any:
    """Through the CUDA stream protocol, which not every supported torch implements. CuPy notes the device."""
    import cupy

    return cupy.cuda.Stream.from_external(types.SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))


def _run(
    device: torch.device, kernel: tuple[Any, ...], blocks: int, threads: int, arguments: tuple[np.generic, ...]
) -> None:
    if (index := device.index) is None:  # The meta device.
        return
    # CuPy's own device guard would open a context on the device that it returns to. torch's does not.
    with torch.cuda.device(index), _cupy_stream(index, torch.cuda.current_stream(index).cuda_stream):
        _compiled(*kernel)((blocks,), (threads,), arguments)


def launch(path: str, name: str, blocks: int, *args: Any, **defines: int) -> None:
    """Queue a kernel on a one-dimensional grid, on the device of its first argument.

    Tensors arrive as pointers, Python floats as float and ints as int. `defines` become macros, and `THREADS`
    among them is the size of a block.
    """
    if blocks:
        device, kernel = args[0].device, (path, name, tuple(defines.items()))
        _run(device, kernel, blocks, defines.get("THREADS", THREADS), tuple(_argument(arg, device) for arg in args))


def launch_per_pixel(path: str, name: str, images: int, pixels: int, *args: Any, **defines: int) -> None:
    """Queue a kernel that starts with `PIXEL(n, i, pixels)`: one thread for pixel i of image n."""
    launch(path, name, images * -(-pixels // defines.get("THREADS", THREADS)), *args, **defines)
