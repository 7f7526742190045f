"""Choosing the kernels for a tensor's device."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.errors import InputTypeError
from streamvid.ops import cuda

Op = TypeVar("Op", bound=Callable[..., Any])


def uses_cuda(tensor: Tensor) -> bool:
    """Whether the CUDA kernels serve this tensor. On `meta`, their drivers run and launch nothing."""
    return tensor.is_meta or (tensor.is_cuda and cuda.cupy_fault() is None)


def without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)


@functools.cache
def _announce_cpu(device_type: str) -> None:
    cause = cuda.cupy_fault() if device_type == "cuda" else f"It has no {device_type} kernels."
    logging.getLogger("streamvid").warning("streamvid uses its CPU kernels, which are slower. %s", cause)


def _on_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, tuple):
        parts = [_on_tensors(change, part) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if isinstance(value, dict):
        return {name: _on_tensors(change, part) for name, part in value.items()}
    return change(value) if isinstance(value, Tensor) else value


def _moved(value: Any, device: torch.device | str) -> Any:
    return _on_tensors(lambda tensor: upload(tensor, torch.device(device)), value)


def _public(function: Op, stays: Callable[[Tensor], bool]) -> Op:
    name = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        first = args[0] if args else options.get(name)
        first = first[0] if isinstance(first, tuple) and first else first
        if not isinstance(first, Tensor):
            raise InputTypeError(f"{function.__name__} takes torch tensors. Convert arrays with torch.from_numpy.")
        args, options = _on_tensors(lambda tensor: tensor.detach() if tensor.requires_grad else tensor, (args, options))
        if not first.is_cpu and not stays(first):
            _announce_cpu(first.device.type)
            return _moved(call(*_moved(args, "cpu"), **_moved(options, "cpu")), first.device)
        with torch.no_grad(), without_autocast(first):
            return function(*args, **options)

    return cast(Op, call)


def op(function: Op) -> Op:
    """Make a driver public: no gradients, no autocast, and the CPU for accelerators other than CUDA."""
    return _public(function, lambda tensor: tensor.is_cuda or tensor.is_meta)


def kernel_op(function: Op) -> Op:
    """Likewise, for a driver that launches our kernels. Without CuPy, CUDA tensors too go to the CPU and back."""
    return _public(function, uses_cuda)
