"""The loader: an iterable of batches, with a state."""

import dataclasses
import inspect
import multiprocessing
import time
import types
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import torch

from streamvid.data.dataset import Dataset
from streamvid.errors import InputError, StateError, require_between, require_one_of, require_type, require_whole
from streamvid.loading.batch import Batch
from streamvid.loading.collator import Collator
from streamvid.loading.faults import FaultPolicy
from streamvid.loading.feed import Feed
from streamvid.loading.fields import Fields
from streamvid.loading.pipeline import Outputs
from streamvid.loading.process import rank_and_world_size, resolve_device
from streamvid.loading.progress import Progress
from streamvid.loading.upload import Upload
from streamvid.loading.workers import default_workers
from streamvid.outputs.context import Transform
from streamvid.sampling import Plan, Sampler, Size
from streamvid.video import nvdec

_STALE = (
    "This iterator is stale: before it was finished, its loader was iterated again, closed or moved to another place. "
    "To look at a batch during a loop, use a second Loader."
)


class _Overtaken(Exception):
    """Thrown into an iteration when its loader moves on without it."""


class Loader:
    """Iterates over a dataset in batches. Each new iteration is the next epoch.

    Order, frames and random draws depend only on the seed, the epoch and the sample. Workers, ranks and batch size
    never change a sample's pixels.

    Args:
        dataset: The videos.
        sampler: Which frames to take from each, such as `Clip(16)`.
        batch_size: Samples per batch on each rank.
        size: What frames are scaled to. None: as stored; an int: the short side; or (height, width).
        transforms: Augmentations, in order: ours, torchvision v2's, Kornia's, or any callable `(clips, ctx)`.
        outputs: The batch's tensors, by name. The default is `{"rgb": T.RGB()}`, uint8 (B, T, 3, H, W).
        device: Where outputs are computed. "auto" is the current accelerator if there is one.
        shuffle: Whether the order of samples and the places of their frames are random.
        seed: Decides every draw.
        drop_last: Whether to leave out a last batch that is not full.
        workers: Decoding processes; 0 decodes in this one. The default is one per core, up to 16.
        rank, world_size: This process's share of each step. They default to torch.distributed's.
        on_error: "raise", or "replace" to put another sample, with `valid` false, in the place of a bad one.
        error_budget: The replacements that one epoch may have on each rank.
        prefetch_bytes: The most memory that workers share frames in, down to two samples for each (four on CUDA).
        start_method: "fork", "spawn" or "forkserver". The default is fork on Linux.
        decoder: "cpu", or "nvdec" to decode on the GPU, in this process.

    Raises:
        InputError: An argument cannot be used, or a crop does not fit a video.
        ShardError, VideoError: While iterating, for data that is damaged or cannot be reached.
        StateError: An iterator is used after the loader has moved on.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), batch_size=2, size=(32, 32))
        >>> next(iter(loader))["rgb"].shape
        torch.Size([2, 4, 3, 32, 32])
    """

    def __init__(
        self,
        dataset: Dataset,
        sampler: Sampler,
        *,
        batch_size: int = 1,
        size: Size | None = None,
        transforms: Sequence[Transform] = (),
        outputs: Outputs | None = None,
        device: str | torch.device = "auto",
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        workers: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        on_error: Literal["raise", "replace"] = "raise",
        error_budget: int = 100,
        prefetch_bytes: int = 1 << 30,
        start_method: str | None = None,
        decoder: Literal["cpu", "nvdec"] = "cpu",
    ) -> None:
        require_type(Dataset, "a Dataset, as in Loader(Dataset('shards'), Clip(16))", dataset=dataset)
        require_whole(0, workers=0 if workers is None else workers)
        require_between(0, 2**63, prefetch_bytes=prefetch_bytes)
        require_one_of(("cpu", "nvdec"), decoder=decoder)
        if start_method is not None:
            require_one_of(multiprocessing.get_all_start_methods(), start_method=start_method)
        self.dataset, self._device, self._ranks = dataset, device, (rank, world_size)
        self._collator = Collator(
            sampler,
            size=size,
            transforms=transforms,
            outputs=outputs,
            shuffle=shuffle,
            seed=seed,
            tone_map=dataset.tone_map,
        )
        self._order = Plan(dataset.epoch_size, batch_size, bool(shuffle), seed, bool(drop_last))
        self._faults = FaultPolicy(dataset, seed, on_error, error_budget)
        self._workers, self._prefetch_bytes, self._start_method = workers, prefetch_bytes, start_method
        self._nvdec = decoder == "nvdec"
        self._progress, self._waited = Progress(), 0.0
        self._skipped = 0  # Batches that the next iteration leaves out.
        self._iterators = 0
        self._feed: Feed | None = None
        self._iteration: weakref.ref[Generator[Batch, None, None]] | None = None
        self._plan()
        if (self.device.type != "cuda" or workers) and self._nvdec:
            raise InputError("decoder must be 'cpu', or 'nvdec' with a CUDA device and no workers.")
        if self._nvdec:
            nvdec.require()

    def __getstate__(self) -> dict[str, Any]:
        progress = dataclasses.replace(self._progress, begun=self._progress.begun and not self.remaining)
        return vars(self) | {"_feed": None, "_iteration": None, "_progress": progress}

    def _plan(self) -> Plan:
        rank, world_size = rank_and_world_size(*self._ranks)
        plan = dataclasses.replace(self._order, rank=rank, world_size=world_size)
        if not plan.length():
            raise InputError(
                f"drop_last leaves no batch: {plan.count} samples do not fill {world_size} x {plan.batch_size}."
            )
        return plan

    def __len__(self) -> int:
        """The batches in a whole epoch, on every rank."""
        return self._plan().length()

    @property
    def device(self) -> torch.device:
        """Where batches are. Without an index in `device=`, it is the current one when an epoch starts."""
        return resolve_device(self._device)

    @property
    def epoch(self) -> int:
        """The epoch in progress or, between epochs, the next one."""
        return self._progress.epoch

    @property
    def remaining(self) -> int:
        """The batches left in `epoch`."""
        return max(self._plan().length(self._progress.position) - self._skipped, 0)

    @property
    def wait_seconds(self) -> float:
        """The time so far spent waiting for decoded frames. Copying and transforming them does not count."""
        return self._waited

    @property
    def batch_sampler(self) -> Any:
        """Where Lightning looks for `set_epoch`, which it calls before each epoch."""
        return types.SimpleNamespace(sampler=self)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next to be iterated. A state that was just loaded for that epoch keeps its place."""
        require_whole(epoch=epoch)
        self._overtake()
        if epoch != self.epoch or self._progress.begun:
            self._progress = Progress(int(epoch))

    def skip(self, batches: int) -> Self:
        """Make the next iteration leave out its first `batches`, without decoding them. Returns the loader."""
        require_whole(0, batches=batches)
        self._overtake()
        self._skipped = int(batches)
        return self

    def _identity(self) -> dict[str, Any]:
        data, order = self.dataset, self._order
        return {
            "split": data.split,
            "videos": len(data),
            "fingerprint": data.fingerprint,
            "seed": int(order.seed),
            "shuffle": order.shuffle,
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. It is plain JSON, and the same on every rank."""
        return self._progress.to_state(self._identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`. Batch size, workers and ranks may differ from then."""
        progress = Progress.from_state(state, self._identity())
        self._overtake()
        self._progress, self._skipped = progress, 0

    def __iter__(self) -> Iterator[Batch]:
        """An iterator that takes its epoch at its first batch. Earlier iterators become stale."""
        self._overtake()
        self._iterators += 1
        iteration = self._iterate(self._iterators)
        self._iteration = weakref.ref(iteration)  # Weak, so that leaving a loop early ends it at once.
        return iteration

    def _overtake(self) -> None:
        """End the iteration that is under way, if there is one."""
        iteration = None if self._iteration is None else self._iteration()
        if iteration is not None and inspect.getgeneratorstate(iteration) == inspect.GEN_SUSPENDED:
            self._iteration = None
            iteration.throw(_Overtaken)

    def _iterate(self, number: int) -> Generator[Batch, None, None]:
        if number != self._iterators:
            raise StateError(_STALE)
        feed = self._current_feed()
        if self._progress.begun:
            self._progress.next_epoch()
        progress, skipped, self._skipped, self._faults.errors = self._progress, self._skipped, 0, 0
        progress.begun = True
        progress.position = min(progress.position + skipped * feed.plan.stretch, feed.plan.count)
        try:
            try:
                yield from self._batches(feed, progress)
            finally:
                # A loop that counts its batches leaves after the last, and that too is a whole epoch.
                if unfinished := feed.plan.length(progress.position):
                    feed.close()
        except _Overtaken:
            yield None  # type: ignore[misc]  # To `_overtake`. What follows runs at this iterator's next use.
            if unfinished:
                raise StateError(_STALE) from None
        else:
            progress.next_epoch()

    def _current_feed(self) -> Feed:
        plan, device = self._plan(), self.device
        if self._feed is None or (self._feed.plan, self._feed.device) != (plan, device):
            if self._feed is not None:
                self._feed.close()
            self._feed = Feed(
                self.dataset,
                plan,
                self._collator.decoder(device, nvdec=self._nvdec),
                device,
                workers=(0 if self._nvdec else default_workers()) if self._workers is None else self._workers,
                prefetch_bytes=self._prefetch_bytes,
                start_method=self._start_method,
            )
        return self._feed

    def _batches(self, feed: Feed, progress: Progress) -> Iterator[Batch]:
        sent: deque[tuple[Upload, int]] = deque()  # On CUDA, the next batch is copied while the model works on this.
        began = time.monotonic()
        for groups, end in feed.steps(progress.epoch, progress.position):
            groups = self._faults.mended(groups, feed.workers.answer)
            self._waited += time.monotonic() - began
            sent.append((self._collator.send(groups, feed.device), end))
            del groups
            if len(sent) > (feed.device.type == "cuda"):
                yield self._hand_out(progress, *sent.popleft())
            began = time.monotonic()
        while sent:
            yield self._hand_out(progress, *sent.popleft())

    def _hand_out(self, progress: Progress, sent: Upload, end: int) -> Batch:
        labels = {name: column[sent.samples] for name, column in self.dataset.labels.items()}
        batch = self._collator.collate(sent, labels, Fields((), self.dataset.row_fields, sent.samples, sent.device))
        progress.position = end
        return batch

    def close(self) -> None:
        """Stop the workers. The loader can still be iterated, which starts new ones."""
        self._overtake()
        if self._feed is not None:
            self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
