"""A worker's job: a pure function from a list of samples to their uint8 frames. It never touches CUDA."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid.errors import InputError, StreamvidError, VideoError
from streamvid.sampling import Layout, Sampler, View, generator
from streamvid.shards import Location, SampleReader
from streamvid.transforms.pipeline import Framing
from streamvid.video import FrameTable, decode_frames
from streamvid.video.render import Renderer

MAX_SAMPLE_BYTES = 1 << 33


class Wanted(NamedTuple):
    row: int  # In the batch.
    sample: int  # In the dataset.
    location: Location


class Request(NamedTuple):
    epoch: int
    wanted: list[Wanted]


class Shot(NamedTuple):
    """One decoded sample, apart from its pixels."""

    row: int
    sample: int
    source: str
    numbers: NDArray[np.int64]  # Of the sampled frames.
    seconds: NDArray[np.float64]
    view: View | None  # What is left for the device to apply.


class Group(NamedTuple):
    """Decoded samples of one shape."""

    layout: Layout
    shots: list[Shot]
    pixels: Tensor  # uint8 (len(shots), held, 3, H, W)


@dataclass
class Reply:
    """Errors travel as values, since a DataLoader would bury their messages in a traceback."""

    groups: list[Group] = field(default_factory=list)
    failures: list[tuple[Wanted, Exception]] = field(default_factory=list)

    def pin_memory(self) -> "Reply":
        return Reply([group._replace(pixels=group.pixels.pin_memory()) for group in self.groups], self.failures)

    @contextlib.contextmanager
    def noting_failure(self, wanted: Wanted) -> Iterator[None]:
        name = SampleReader(wanted.location).name
        try:
            yield
        except VideoError as error:
            self.failures.append((wanted, VideoError(f"{name} cannot be decoded: {error}.")))
        except StreamvidError as error:
            self.failures.append((wanted, error.with_traceback(None)))
        except ValueError as error:
            self.failures.append((wanted, InputError(f"{name}: {error}.")))


class _Job(NamedTuple):
    wanted: Wanted
    video: BinaryIO
    table: FrameTable
    layout: Layout
    numbers: NDArray[np.int64]  # Of all held frames.
    decoded_view: View
    device_view: View | None

    def shot(self) -> Shot:
        sampled, wanted = self.numbers[self.layout.slots()[:, 0]], self.wanted
        seconds = self.table.seconds[sampled]
        return Shot(wanted.row, wanted.sample, wanted.location.source, sampled, seconds, self.device_view)

    def fill(self, out: NDArray[np.uint8]) -> None:
        slots = defaultdict(list)
        for slot, number in enumerate(self.numbers.tolist()):
            slots[number].append(slot)
        renderer = Renderer(self.table, self.decoded_view.box, self.decoded_view.size)
        for number, frame in decode_frames(self.video, self.table, slots):
            first, *repeats = slots[number]
            renderer.draw(frame, out[first])
            if repeats:
                out[repeats] = out[first]


def _allocate(shape: tuple[int, ...]) -> Tensor:
    if torch.utils.data.get_worker_info() is None:
        return torch.from_numpy(np.empty(shape, np.uint8))  # NumPy asks for huge pages, which fault less often.
    # Straight into shared memory, as torch's own collate function does, so that sending copies nothing.
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(math.prod(shape))).view(shape)


@dataclass(frozen=True)
class Decoder(torch.utils.data.Dataset[Reply]):
    sampler: Sampler
    framing: Framing
    seed: int
    shuffle: bool

    def _plan(self, epoch: int, wanted: Wanted) -> _Job:
        video, stored_table = SampleReader(wanted.location).open()
        table = FrameTable.from_bytes(stored_table)
        key = self.seed, epoch, wanted.sample
        rng = generator(*key, "frames") if self.shuffle else None
        layout, numbers = self.sampler.choose(table.seconds, rng, self.framing.neighbours)
        views = self.framing.views(table.upright_size, table.upright_aspect, key)
        if (size := 3 * len(numbers) * math.prod(views[0].size)) > MAX_SAMPLE_BYTES:
            raise ValueError(
                f"its frames would take {size >> 30} GiB; the limit is {MAX_SAMPLE_BYTES >> 30} GiB a sample"
            )
        return _Job(wanted, video, table, layout, numbers, *views)

    def __getitem__(self, request: Request) -> Reply:
        reply, jobs_by_shape = Reply(), defaultdict(list)
        for wanted in request.wanted:
            with reply.noting_failure(wanted):
                job = self._plan(request.epoch, wanted)
                jobs_by_shape[job.layout, job.decoded_view.size].append(job)
        for (layout, size), jobs in jobs_by_shape.items():
            pixels, shots = _allocate((len(jobs), len(jobs[0].numbers), 3, *size)), list[Shot]()
            for job in jobs:
                with reply.noting_failure(job.wanted):
                    job.fill(pixels.numpy()[len(shots)])
                    shots.append(job.shot())
            if shots:
                reply.groups.append(Group(layout, shots, pixels[: len(shots)]))
        return reply
