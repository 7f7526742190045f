"""The loader: plan, decode, move to the device, derive."""

import contextlib
import functools
import itertools
import logging
import math
import operator
import time
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.distributed as dist

from streamvid import feed
from streamvid.assemble import assemble
from streamvid.batch import Batch
from streamvid.dataset import Dataset
from streamvid.errors import InputError, ShardError, StateError, StorageError, VideoError
from streamvid.messages import Group, Reply, Request, Wanted
from streamvid.ops import backend
from streamvid.sampling import Plan, Sampler, Size, Step, generator
from streamvid.transforms.context import Transform
from streamvid.transforms.pipeline import Outputs, Pipeline
from streamvid.upload import Upload
from streamvid.video import nvdec
from streamvid.worker import Decoder

STATE_VERSION = 1
_UNKNOWN_VIDEO = {"frames": 300, "height": 720, "width": 1280}  # Assumed of videos that streamvid did not pack.


def _requests(dataset: Dataset, plan: Plan, size: int, epoch: int, position: int) -> Iterator[Request]:
    """An epoch's batches from `position` on, in pieces of `size` samples."""
    for step in plan.steps(epoch, position):
        wanted = [Wanted(row, sample, dataset.location(sample)) for row, sample in enumerate(step.samples)]
        for first in range(0, len(wanted), size):
            yield Request(epoch, wanted[first : first + size])


class Loader:
    """Iterates over a dataset in batches. Each new iteration is the next epoch.

    Frames are chosen by `sampler`, scaled to `size` (None: as stored; an int: the short side; or (h, w)) and
    augmented by `transforms`. `outputs` names the tensors derived from them; the default is {"rgb": T.RGB()}.
    `docs/loader.md` explains the other options.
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
        if not isinstance(dataset, Dataset) or not isinstance(sampler, Sampler):
            raise TypeError("Loader takes a Dataset and a sampler, as in Loader(Dataset('shards'), Clip(16)).")
        if on_error not in ("raise", "replace"):
            raise InputError(f"on_error must be 'raise' or 'replace', not {on_error!r}.")
        if workers is not None and workers < 0:
            raise InputError(f"workers must be 0 or more, not {workers}.")
        distributed = dist.is_available() and dist.is_initialized()
        if world_size is None:
            world_size = dist.get_world_size() if distributed else 1
        if rank is None:
            rank = dist.get_rank() if distributed and world_size > 1 else 0
        self.dataset, self.device = dataset, feed.resolve_device(device)
        self._plan = Plan(len(dataset), batch_size, shuffle, seed, drop_last, rank, world_size)
        if not len(self):
            raise InputError(
                f"drop_last leaves no batch: {len(dataset)} videos do not fill {world_size} x {batch_size}."
            )
        self._pipeline = Pipeline(size, transforms, outputs)
        if decoder not in ("cpu", "nvdec") or (decoder == "nvdec" and (workers or self.device.type != "cuda")):
            raise InputError("decoder must be 'cpu', or 'nvdec' with a CUDA device and no workers.")
        planes = backend.uses_cuda(torch.empty(0, device=self.device))
        if decoder == "nvdec":
            nvdec.require()
        gpu = self.device.index if decoder == "nvdec" else None
        self._decoder = Decoder(
            sampler, self._pipeline.framing, seed, shuffle, tone_map=dataset.tone_map, planes=planes, nvdec=gpu
        )
        if workers is None:
            workers = 0 if decoder == "nvdec" else feed.default_workers()
        self._request_size = self._samples_per_request(workers, prefetch_bytes)
        workers = min(workers, len(self) * -(-batch_size // self._request_size))
        self._workers = feed.Workers(self._decoder, workers, device=self.device, start_method=start_method)
        self._on_error, self._error_budget, self._errors = on_error, error_budget, 0
        self._epoch, self._position, self._begun = 0, 0, False
        self._workers_at: tuple[int, int] | None = None  # The epoch and position that the workers have run ahead to.
        self._waited = 0.0
        self._iteration: weakref.ref[Generator[Batch, None, None]] | None = None

    def _samples_per_request(self, workers: int, prefetch_bytes: int) -> int:
        """A whole batch, unless that would put more than `prefetch_bytes` in flight or leave workers idle."""
        batch_size, framing = self._plan.batch_size, self._pipeline.framing
        if not workers:
            return batch_size
        frames, height, width = (
            int(self.dataset.column(name).max()) or guess for name, guess in _UNKNOWN_VIDEO.items()
        )
        _, numbers = self._decoder.sampler.choose(np.arange(frames) / 30, None, framing.neighbours)
        with contextlib.suppress(ValueError):  # A crop that does not fit is reported later, with its video's name.
            height, width = framing.views((height, width), width / height, (0, 0, 0))[0].size
        fitting = prefetch_bytes // (workers * feed.REQUESTS_PER_WORKER * len(numbers) * 3 * height * width)
        pieces = max(math.ceil(batch_size / max(fitting, 1)), workers // len(self))
        return math.ceil(batch_size / pieces)

    def __len__(self) -> int:
        """The batches in a whole epoch, on every rank."""
        return self._plan.length()

    @property
    def epoch(self) -> int:
        """The epoch in progress or, between epochs, the next one."""
        return self._epoch

    @property
    def remaining(self) -> int:
        """The batches left in `epoch`."""
        return self._plan.length(self._position)

    @property
    def wait_seconds(self) -> float:
        """The time so far spent waiting for decoded frames. Copying and transforming them does not count."""
        return self._waited

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next to be iterated. A state that was just loaded for that epoch keeps its place."""
        self._stop_iteration()
        if epoch != self._epoch or self._begun:
            self._epoch, self._position, self._begun = operator.index(epoch), 0, False

    def _identity(self) -> dict[str, Any]:
        data, plan = self.dataset, self._plan
        return {
            "split": data.split,
            "videos": len(data),
            "fingerprint": data.fingerprint,
            "seed": int(plan.seed),
            "shuffle": bool(plan.shuffle),
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out. It is plain JSON, and the same on every rank."""
        return {"version": STATE_VERSION, "epoch": self._epoch, "position": self._position, **self._identity()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from `state`. Batch size, workers and ranks may differ from then."""
        version, epoch, position = (state.get(key) for key in ("version", "epoch", "position"))
        if isinstance(version, int) and version > STATE_VERSION:
            raise StateError(
                f"The loader state has version {version}, and this streamvid reads up to {STATE_VERSION}. Upgrade it."
            )
        if not (isinstance(version, int) and isinstance(epoch, int) and isinstance(position, int) and position >= 0):
            raise StateError("This is not a loader state. Pass what Loader.state_dict() returned.")
        differences = [
            f"{key} was {state.get(key)!r} and is {value!r}"
            for key, value in self._identity().items()
            if state.get(key) != value
        ]
        if differences:
            raise StateError(f"The state comes from other data or another order: {'; '.join(differences)}.")
        self._stop_iteration()
        self._epoch, self._position, self._begun = epoch, position, False

    def __iter__(self) -> Iterator[Batch]:
        self._stop_iteration()
        iteration = self._batches()
        self._iteration = weakref.ref(iteration)  # Weak, so that leaving a loop early ends it at once.
        return iteration

    def _stop_iteration(self) -> None:
        if self._iteration is not None and (iteration := self._iteration()) is not None:
            iteration.close()

    def _batches(self) -> Generator[Batch, None, None]:
        if self._begun:
            self._epoch, self._position = self._epoch + 1, 0
        self._begun, self._errors = True, 0
        epoch = self._epoch
        # A batch may come in pieces. On the CPU, joining its outputs copies less than joining its frames.
        join = self.device.type != "cpu" or self._pipeline.has_callables
        # On CUDA, the next batch is copied while the model works on this one.
        uploads: deque[tuple[Step, Upload]] = deque()
        try:
            position = self._position
            if not (ran_ahead := self._workers_at == (epoch, position)):
                with self._waiting():
                    self._start_workers(position)
            for step in self._plan.steps(epoch, position):
                with self._waiting():
                    replies = self._replies(step)
                    if ran_ahead and any(isinstance(e, StorageError) for r in replies for _, e in r.failures):
                        self._start_workers(position)  # The fault may be long past.
                        replies, ran_ahead = self._replies(step), False
                    groups, position = self._groups(step, replies), step.end
                uploads.append((step, Upload(groups, self.device, join=join)))
                del replies, groups
                if len(uploads) > (self.device.type == "cuda"):
                    yield self._hand_out(*uploads.popleft())
            while uploads:
                yield self._hand_out(*uploads.popleft())
        finally:
            # A loop that counts its batches leaves after the last, and that too is a whole epoch.
            self._workers_at = None if self.remaining else (epoch + 1, 0)
            if self.remaining:
                self._workers.close()
        self._epoch, self._position, self._begun = epoch + 1, 0, False

    def _start_workers(self, position: int) -> None:
        """Give them the rest of this epoch, and all that follow."""
        # Nothing here may refer to the loader, or its workers would outlive it until a garbage collection.
        requests = functools.partial(_requests, self.dataset, self._plan, self._request_size)
        epochs = map(requests, itertools.count(self._epoch), itertools.chain([position], itertools.repeat(0)))
        self._workers.start(epochs, look_ahead=self.dataset.is_remote)

    def _replies(self, step: Step) -> list[Reply]:
        return [self._workers.take() for _ in range(0, len(step.samples), self._request_size)]

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._waited += time.monotonic() - began

    def _groups(self, step: Step, replies: list[Reply]) -> list[Group]:
        """The decoded groups of a step. Failures are raised, or replaced and marked in `step.valid`."""
        groups = [group for reply in replies for group in reply.groups]
        for wanted, error in [failure for reply in replies for failure in reply.failures]:
            step.valid[wanted.row] = False
            rng, stand_in = generator(self._plan.seed, self._epoch, wanted.sample, "replace"), Reply()
            while not stand_in.groups:
                self._tolerate(stand_in.failures[0][1] if stand_in.failures else error)
                other = (wanted.sample + 1 + int(rng.random() * (len(self.dataset) - 1))) % len(self.dataset)
                stand_in = self._workers.answer(
                    Request(self._epoch, [Wanted(wanted.row, other, self.dataset.location(other))])
                )
            groups += stand_in.groups
        return groups

    def _tolerate(self, error: Exception) -> None:
        # A storage fault says nothing about the video, so replacing it would not be reproducible.
        if (
            self._on_error == "raise"
            or isinstance(error, StorageError)
            or not isinstance(error, ShardError | VideoError)
        ):
            raise error
        self._errors += 1
        if self._errors > self._error_budget:
            raise type(error)(f"{error} That is over the error_budget of {self._error_budget} in one epoch.")
        logging.getLogger("streamvid").warning("%s Another video takes its place.", error)

    def _labels_of(self, samples: list[int]) -> dict[str, np.ndarray]:
        return {name: column[samples] for name, column in self.dataset.labels.items()}

    def _hand_out(self, step: Step, upload: Upload) -> Batch:
        batch = assemble(upload.take(), self._decoder, self._pipeline, self._epoch, self._labels_of, step.valid)
        self._position = step.end
        return batch

    def close(self) -> None:
        """Stop the workers. The loader can still be iterated, which starts new ones."""
        self._stop_iteration()
        self._workers.close()
        self._workers_at = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
