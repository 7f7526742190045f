"""A worker's job: a pure function from a list of samples to their uint8 frames."""

import functools
import gc
import logging
import math
import signal
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
import torch
from numpy.typing import NDArray

from streamvid.blocks import Blocks
from streamvid.dataset import open_video
from streamvid.errors import StorageError
from streamvid.messages import Group, Reply, Request, Shot, Wanted
from streamvid.ops.yuv import Planes
from streamvid.sampling import Layout, Sampler, View, generator
from streamvid.transforms.pipeline import Framing
from streamvid.video import FrameTable, Selection
from streamvid.video.container import blame
from streamvid.video.render import OtherPlanes, Renderer

MAX_SAMPLE_BYTES = 1 << 33
FETCHED_AHEAD = 64  # Remote samples that each worker has on their way while it decodes.


class Job(NamedTuple):
    """What to decode from one video."""

    video: Any  # A seekable file.
    table: FrameTable
    layout: Layout
    numbers: NDArray[np.int64]  # Of all held frames.
    shape: tuple[int, ...]  # (held, 3, H, W)
    device_view: View | None
    selection: Selection
    renderer: Renderer

    def prefetched(self) -> "Job":
        """Read the packets of a shard's video in as few pieces as will do."""
        self.video.prefetch(self.selection.byte_ranges())
        return self

    def shot(self, row: int, sample: int, source: str) -> Shot:
        sampled = self.numbers[self.layout.sampled]
        return Shot(row, sample, source, sampled, self.table.seconds[sampled], self.device_view)

    def fill(self, out: NDArray[np.uint8], gpu: int | None = None) -> bool:
        """Decode into `out`: RGB of `shape`, or one row of YUV planes for each frame. Returns whether that is done.

        With `gpu`, only NVDEC is tried, and it does not take every video.
        """
        slots = defaultdict(list)
        for slot, number in enumerate(self.numbers.tolist()):
            slots[number].append(slot)
        draw, selection = self.renderer.draw_planes if out.ndim == 2 else self.renderer.draw, self.selection
        frames = selection.decode(self.video) if gpu is None else selection.decode_from_entries(self.video, gpu)
        try:
            for number, frame in frames:
                first, *repeats = slots.pop(number)
                draw(frame, out[first])
                if repeats:
                    out[repeats] = out[first]
        except av.FFmpegError as error:
            raise blame(error, "its frames cannot be converted to RGB") from None
        return not slots


class Decoder(torch.utils.data.Dataset[Reply]):
    """With `planes`, frames may be left as YUV for a GPU to finish. `nvdec` is the index of a GPU to decode on."""

    def __init__(
        self,
        sampler: Sampler,
        framing: Framing,
        seed: int,
        shuffle: bool,
        *,
        tone_map: bool = True,
        planes: bool = False,
        nvdec: int | None = None,
    ) -> None:
        self.sampler, self.framing, self.seed, self.shuffle = sampler, framing, seed, shuffle
        self._tone_map, self._planes, self._nvdec = tone_map, planes, nvdec
        self._refused: set[tuple[str, str]] = set()  # The codecs and pixel formats that NVDEC has left to the CPU.
        self._blocks = Blocks()
        self._threads: ThreadPoolExecutor | None = None
        self._fetching: dict[tuple[int, int], Future[Job]] = {}

    def plan(self, epoch: int, sample: int, video: BinaryIO, table: FrameTable) -> Job:
        key = self.seed, epoch, sample
        rng = generator(*key, "frames") if self.shuffle else None
        layout, numbers = self.sampler.choose(table.seconds, rng, self.framing.neighbours)
        view, device_view = self.framing.views(table.upright_size, table.upright_aspect, key)
        shape = len(numbers), 3, *view.size
        if (size := math.prod(shape)) > MAX_SAMPLE_BYTES:
            raise ValueError(f"its frames would take {size >> 30} GiB; the limit is {MAX_SAMPLE_BYTES >> 30} a sample")
        renderer = Renderer(table, view.box, view.size, tone_map=self._tone_map)
        return Job(video, table, layout, numbers, shape, device_view, Selection(table, numbers.tolist()), renderer)

    def _open(self, epoch: int, wanted: Wanted) -> Job:
        return self.plan(epoch, wanted.sample, *open_video(wanted.location))

    def _fetch(self, epoch: int, wanted: Wanted) -> Job:
        return self._open(epoch, wanted).prefetched()

    def _openers(self, request: Request) -> list[Callable[[], Job]]:
        """A function for each wanted sample's job. Remote ones are fetched on threads, with those to come."""
        epoch = request.epoch
        if not any(wanted.location.file.is_remote for wanted in request.wanted):
            return [functools.partial(self._open, epoch, wanted) for wanted in request.wanted]
        threads = self._threads = self._threads or ThreadPoolExecutor(FETCHED_AHEAD)
        started, fetching = self._fetching, {}
        for wanted in (*request.wanted, *request.upcoming):
            key = epoch, wanted.sample
            if key not in fetching:
                earlier = started.get(key)
                failed = earlier is None or (earlier.done() and isinstance(earlier.exception(), StorageError))
                fetching[key] = threads.submit(self._fetch, epoch, wanted) if failed else started[key]
        self._fetching = {(epoch, wanted.sample): fetching[epoch, wanted.sample] for wanted in request.upcoming}
        return [fetching[epoch, wanted.sample].result for wanted in request.wanted]

    @staticmethod
    def start_worker(inbox: int, _: int) -> None:
        # Garbage of the parent's may hold CUDA memory, and freeing that after a fork aborts the process.
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the program's to answer, and it may go on.
        worker: Any = torch.utils.data.get_worker_info()
        worker.dataset._blocks = Blocks(inbox)

    def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._threads, self._fetching, self._blocks = None, {}, Blocks()

    def __getitem__(self, request: Request) -> Reply:
        reply, jobs_by_shape = Reply(), defaultdict[Any, deque[tuple[Wanted, Job]]](deque)
        for wanted, opener in zip(request.wanted, self._openers(request), strict=True):
            with reply.noting_failure(wanted):
                job = opener()
                jobs_by_shape[job.layout, job.shape].append((wanted, job))
        for jobs in jobs_by_shape.values():
            self._decode_group(jobs, reply, planes=self._planes)
        return reply

    def _fill(self, job: Job, out: NDArray[np.uint8], wanted: Wanted) -> None:
        if job.fill(out, self._nvdec):
            return
        job.fill(out)
        if (kind := (job.table.codec, job.table.pix_fmt)) not in self._refused:
            self._refused.add(kind)
            message = "NVDEC cannot decode %s (%s, %s), so the CPU decodes it, and any others like it."
            logging.getLogger("streamvid").warning(message, wanted.location.name, *kind)

    def _decode_group(self, jobs: deque[tuple[Wanted, Job]], reply: Reply, *, planes: bool) -> None:
        """Decode jobs of one shape, to RGB or to YUV planes, whichever is fewer bytes to send."""
        layout, shape = jobs[0][1].layout, jobs[0][1].shape
        crops = [job.renderer.plane_crop if planes else None for _, job in jobs]
        sizes = [shape[0] * crop.frame_bytes for crop in crops if crop]
        as_planes = len(sizes) == len(jobs) and sum(sizes) < len(jobs) * math.prod(shape)
        sizes = sizes if as_planes else [math.prod(shape)] * len(jobs)
        block, end, done, again = self._blocks.take(sum(sizes)), 0, [], deque[tuple[Wanted, Job]]()
        for size, crop in zip(sizes, crops, strict=True):
            wanted, job = jobs.popleft()  # So that its packets are freed for the next.
            with reply.noting_failure(wanted):
                out = block.bytes[end : end + size].reshape((shape[0], -1) if as_planes else shape)
                try:
                    self._fill(job.prefetched(), out, wanted)
                except OtherPlanes:
                    again.append((wanted, job))
                    continue
                done.append((job.shot(wanted.row, wanted.sample, wanted.location.source), end, crop))
                end += size
        if done:
            shots, starts, kept = zip(*done, strict=True)
            data = block.lend((end,) if as_planes else (len(done), *shape))
            reply.groups.append(Group(layout, list(shots), Planes.of(shape, data, starts, kept) if as_planes else data))
        if again:
            self._decode_group(again, reply, planes=False)
