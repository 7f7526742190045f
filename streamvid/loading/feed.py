"""From an epoch's plan to each step's decoded groups, with workers that run ahead."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch

from streamvid.data.dataset import Dataset
from streamvid.errors import InputError, StorageError
from streamvid.loading.blocks import REQUESTS_PER_WORKER
from streamvid.loading.decoder import Decoder
from streamvid.loading.items import Group, Item, failures
from streamvid.loading.workers import Workers
from streamvid.sampling import Plan, Step

_UNKNOWN_VIDEO = {"frames": 300, "height": 720, "width": 1280}  # Assumed of videos that streamvid did not pack.
_HELD_PER_WORKER = 2  # Requests that the program can hold without their being copied.


def _pieces(dataset: Dataset, plan: Plan, size: int, epoch: int, position: int) -> Iterator[list[Item]]:
    """An epoch's batches from `position` on, in pieces of `size` samples."""
    for step in plan.steps(epoch, position):
        rows = enumerate(zip(step.samples, step.valid, strict=True))
        items = [Item(row, epoch, sample, dataset.location(sample), valid) for row, (sample, valid) in rows]
        for first in range(0, len(items), size):
            yield items[first : first + size]


def _sample_bytes(dataset: Dataset, decoder: Decoder) -> int:
    """What the frames of the largest sample take."""
    frames, height, width = (int(dataset.column(name).max()) or guess for name, guess in _UNKNOWN_VIDEO.items())
    with contextlib.suppress(InputError):  # A crop that does not fit is reported later, with its video's name.
        choice = decoder.sampler.choose(np.arange(frames) / 30, np.random.default_rng(0) if decoder.shuffle else None)
        views = decoder.framing.views((height, width), width / height, (0, 0, 0))
        kinds = decoder.framing.neighbours.items()
        return sum(len(choice.held(near)[1]) * 3 * math.prod(views[kind].size) for kind, near in kinds)
    return 1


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
        self._dataset, self.plan, self.device, self._piece_size = dataset, plan, device, plan.batch_size
        sample_bytes = _sample_bytes(dataset, decoder) if workers else 0
        if workers:
            requests = workers * (REQUESTS_PER_WORKER + _HELD_PER_WORKER)
            fitting = max(prefetch_bytes // (requests * sample_bytes), 1)
            pieces = max(math.ceil(plan.batch_size / fitting), workers // plan.length())
            self._piece_size = math.ceil(plan.batch_size / pieces)
        workers = min(workers, plan.length() * math.ceil(plan.batch_size / self._piece_size))
        self.workers = Workers(
            decoder,
            workers,
            device=device,
            start_method=start_method,
            max_bytes=int(prefetch_bytes),
            request_bytes=self._piece_size * (sample_bytes + 128),
        )
        self._ahead: int | None = None  # The epoch whose start the workers have run ahead to.

    def _start(self, epoch: int, position: int) -> None:
        """Give the workers the rest of this epoch, and all that follow."""
        # Nothing here may refer to the feed, or its workers would outlive it until a garbage collection.
        pieces = functools.partial(_pieces, self._dataset, self.plan, self._piece_size)
        epochs = map(pieces, itertools.count(epoch), itertools.chain([position], itertools.repeat(0)))
        self.workers.start(epochs, look_ahead=self._dataset.is_remote)

    def _take(self, step: Step) -> list[Group]:
        return [group for _ in range(0, len(step.samples), self._piece_size) for group in self.workers.take()]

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
        self._ahead = None
