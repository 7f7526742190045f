"""Copying small tables to a device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_WITHOUT_FLOAT64 = ("mps",)


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers or a tensor, on `device`, without waiting for it. A tensor must not change afterwards.

    float64 becomes float32 on a device that lacks it.
    """
    tensor = torch.as_tensor(values if isinstance(values, Tensor) else np.asarray(values), dtype=dtype)
    if tensor.dtype == torch.float64 and device.type in _WITHOUT_FLOAT64:
        tensor = tensor.float()
    if not tensor.is_cpu or device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device):  # Pinning needs a context, and would open one on the current device.
        return tensor.pin_memory().to(device, non_blocking=True)
