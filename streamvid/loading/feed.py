"""From an epoch's plan to each step's decoded groups, with workers that run ahead."""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch

from streamvid.data.dataset import Dataset
from streamvid.errors import StorageError
from streamvid.loading.blocks import REQUESTS_PER_WORKER
from streamvid.loading.decoder import Decoder
from streamvid.loading.items import Group, failures
from streamvid.loading.requests import Requests, largest_sample
from streamvid.loading.workers import Workers
from streamvid.sampling import Plan, Step

_HELD_PER_WORKER = 2  # Requests that the program can hold without their being copied.


class Feed:
    """A request is a whole batch, unless that would pass `prefetch_bytes` or leave workers idle."""

    def __init__(
        self,
        dataset: Dataset,
        plan: Plan,
        decoder: Decoder,
        device: torch.device,
        *,
        workers: int,
        prefetch_bytes: int,
        start_method: str | None,
    ) -> None:
        self.plan, self.device, size = plan, device, plan.batch_size
        is_sized = workers or dataset.rows.spans is not None
        sample_bytes, frame_bytes = largest_sample(dataset, decoder) if is_sized else (0, math.inf)
        room = int(prefetch_bytes) // (max(workers, 1) * (REQUESTS_PER_WORKER + _HELD_PER_WORKER))
        if workers:
            pieces = max(math.ceil(plan.batch_size / max(room // sample_bytes, 1)), workers // plan.length())
            size = math.ceil(plan.batch_size / pieces)
        self._requests = Requests(dataset, plan, size, sample_bytes, frame_bytes, room)
        self.workers = Workers(
            decoder,
            min(workers, plan.length() * math.ceil(plan.batch_size / size)),
            device=device,
            start_method=start_method,
            max_bytes=int(prefetch_bytes),
            request_bytes=max(size * (sample_bytes + 128), room * self._requests.joins),
        )
        self._ready = defaultdict[int, list[Group]](list)  # By step.
        self._ahead: int | None = None  # The epoch whose start the workers have run ahead to.

    def _start(self, epoch: int, position: int) -> None:
        # Nothing here may refer to the feed, or its workers would outlive it until a garbage collection.
        self._ready.clear()
        self.workers.start(self._requests.of_all(epoch, position), look_ahead=self._requests.data.is_remote)

    def _take(self, step: Step) -> list[Group]:
        while sum(item.view == 0 for group in self._ready[step.end] for item in group.items) < len(step.samples):
            for group in self.workers.take():
                for end, part in group.by_step().items():
                    self._ready[end].append(part)
        return self._ready.pop(step.end)

    def steps(self, epoch: int, position: int) -> Iterator[tuple[list[Group], int]]:
        """Each step's groups, and the position after it."""
        ran_ahead, self._ahead = (self._ahead, 0) == (epoch, position), None
        if not ran_ahead:
            self._start(epoch, position)
        for step in self.plan.steps(epoch, position):
            groups = [self._take(step)]  # Handed over through a list, so that this frame keeps no block from reuse.
            if ran_ahead and any(isinstance(item.error, StorageError) for item in failures(groups[0])):
                self._start(epoch, position)  # The fault may be long past.
                groups, ran_ahead = [self._take(step)], False
            position = step.end
            if not self.plan.length(position):
                self._ahead = epoch + 1
            yield groups.pop(), position

    def close(self) -> None:
        self.workers.close()
        self._ready.clear()
        self._ahead = None
