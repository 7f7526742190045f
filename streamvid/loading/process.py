"""Which device and rank this process has. Both may be set after a loader is built, so it asks when it needs them."""

import os

import torch
import torch.distributed as dist

from streamvid.errors import InputError, require_type, require_whole


def resolve_device(device: str | torch.device) -> torch.device:
    """A usable device with its index. "auto" is the accelerator if there is one, and otherwise the CPU.

    Args:
        device: "auto", or anything that `torch.device` takes.

    Raises:
        InputError: There is no such device here.

    Example:
        >>> sv.resolve_device("cpu")
        device(type='cpu')
    """
    require_type(str | int | torch.device, "auto, cpu, cuda or cuda:N", device=device)
    accelerator = torch.accelerator.current_accelerator(check_available=True) if str(device) != "cpu" else None
    try:
        chosen = (accelerator or torch.device("cpu")) if device == "auto" else torch.device(device)
    except RuntimeError:
        raise InputError(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.") from None
    if chosen.type in ("cpu", "meta"):
        return chosen
    if (
        accelerator is None
        or accelerator.type != chosen.type
        or (chosen.index or 0) >= torch.accelerator.device_count()
    ):
        raise InputError(f"The device {chosen} is not available here. Use auto or cpu.")
    return torch.device(chosen.type, torch.accelerator.current_device_index() if chosen.index is None else chosen.index)


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from the process group or, before there is one, from the launcher's variables."""
    require_whole(rank=0 if rank is None else rank, world_size=1 if world_size is None else world_size)
    own, count = 0, 1
    if dist.is_available() and dist.is_initialized():
        own, count = dist.get_rank(), dist.get_world_size()
    elif os.environ.get("RANK", "").isdecimal() and os.environ.get("WORLD_SIZE", "").isdecimal():
        own, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    world_size = count if world_size is None else world_size
    if rank is None:
        rank = 0 if world_size == 1 else own
    return rank, world_size
