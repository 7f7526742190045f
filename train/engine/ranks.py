"""The processes of a `torchrun` job. Started any other way, there is one."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from streamvid import InputError, resolve_device


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    host_group: Any = None  # Gloo, so that agreeing on a number never waits for the GPU.

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def placement(self) -> dict[str, Any]:
        """A loader's options for this rank's share."""
        return {"device": self.device, "rank": self.rank, "world_size": self.world_size}

    def say(self, text: str) -> None:
        if self.is_first:
            print(text, flush=True)

    def total(self, values: Tensor) -> Tensor:
        """The sum over all ranks, on the host."""
        values = values.to("cpu", copy=True)
        if self.world_size > 1:
            dist.all_reduce(values, group=self.host_group)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any rank."""
        return [count > 0 for count in self.total(torch.tensor(flags, dtype=torch.int32)).tolist()]

    def wait(self) -> None:
        """For all ranks, however unequal their work was."""
        if self.world_size > 1:
            dist.monitored_barrier(self.host_group, timeout=timedelta(days=7))

    def copy_from_first(self, vectors: list[Tensor]) -> None:
        """Give these flat tensors the first rank's values, in one message."""
        if self.world_size > 1 and vectors:
            dist.broadcast(joined := torch.cat(vectors), 0)
            for vector, values in zip(vectors, joined.split([len(vector) for vector in vectors]), strict=True):
                vector.copy_(values)

    def autocast(self) -> torch.autocast:
        """Mixed precision on CUDA: bfloat16, or float16 on cards before Ampere."""
        cuda = self.device.type == "cuda"
        old = cuda and torch.cuda.get_device_capability(self.device)[0] < 8
        return torch.autocast("cuda" if cuda else "cpu", torch.float16 if old else torch.bfloat16, enabled=cuda)


@contextlib.contextmanager
def join(device: str) -> Iterator[Ranks]:
    chosen, distributed = resolve_device(device), int(os.environ.get("WORLD_SIZE", 1)) > 1
    if chosen.type == "meta":
        raise InputError("A model cannot run on the meta device. Use auto, cpu, cuda or cuda:N.")
    if chosen.type == "cuda":
        if distributed:
            chosen = resolve_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    if not distributed:
        yield Ranks(chosen)
        return
    dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    yield Ranks(chosen, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    dist.destroy_process_group()
