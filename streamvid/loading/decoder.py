"""A worker's job: a pure function from items to groups of uint8 frames."""

import dataclasses
import functools
import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import StorageError
from streamvid.loading.blocks import Block, Blocks
from streamvid.loading.items import CROPPED, Group, Item
from streamvid.loading.job import Job, Take
from streamvid.loading.pipeline import Framing
from streamvid.ops.yuv import Planes
from streamvid.sampling import Sampler, generator
from streamvid.shards import open_stored
from streamvid.video.render import OtherPlanes

FETCHED_AHEAD = 64  # Remote samples that each worker has on their way while it decodes.
_ALIGNMENT = 64


class _Alike:
    """Jobs of one shape. Each kind of their frames is sent as RGB or as YUV planes, whichever is fewer bytes."""

    def __init__(self, jobs: list[tuple[Item, Job]], *, planes: bool) -> None:
        self.jobs, takes = deque(jobs), jobs[0][1].takes
        self.layouts = {kind: take.layout for kind, take in takes.items()}
        self.shapes = {kind: take.shape for kind, take in takes.items()}
        self.as_planes, self.sizes = dict[str, bool](), dict[str, int]()
        for kind, shape in self.shapes.items():
            crops = [job.renderers[kind].plane_crop for _, job in jobs if planes]
            rgb_bytes, plane_bytes = len(jobs) * math.prod(shape), shape[0] * sum(c.frame_bytes for c in crops if c)
            self.as_planes[kind] = planes and all(crops) and plane_bytes < rgb_bytes
            self.sizes[kind] = -(-(plane_bytes if self.as_planes[kind] else rgb_bytes) // _ALIGNMENT) * _ALIGNMENT

    def place(self, kind: str, job: Job, memory: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The start of `memory`, in the form that a job fills."""
        shape = self.shapes[kind]
        if self.as_planes[kind] and (crop := job.renderers[kind].plane_crop):
            shape = shape[0], crop.frame_bytes
        return memory[: math.prod(shape)].reshape(shape)


@dataclasses.dataclass(eq=False)
class Decoder:
    """With `planes`, frames may be left as YUV for a GPU to finish. `nvdec` is the index of a GPU to decode on."""

    sampler: Sampler
    framing: Framing
    seed: int
    shuffle: bool
    tone_map: bool = True
    planes: bool = False
    nvdec: int | None = None

    def __post_init__(self) -> None:
        self.blocks = Blocks()
        self._refused: set[tuple[str, str]] = set()  # The codecs and pixel formats that NVDEC has left to the CPU.
        self._threads: ThreadPoolExecutor | None = None
        self._fetching: dict[tuple[int, int], Future[tuple[Item, Job]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._threads, self._fetching, self.blocks = None, {}, Blocks()

    def open(self, item: Item) -> tuple[Item, Job]:
        """Choose an item's frames and views. Returns a copy that names them, and the job that decodes them."""
        (video, table), key = open_stored(item.location), (self.seed, item.epoch, item.sample)
        choice = self.sampler.choose(table.seconds, generator(*key, "frames") if self.shuffle else None)
        views = self.framing.views(table.upright_size, table.upright_aspect, key)
        takes = {kind: Take(*choice.held(near), views[kind]) for kind, near in self.framing.neighbours.items()}
        numbers = next(take.numbers[take.layout.sampled] for take in takes.values())
        item = Item(
            item.row, item.epoch, item.sample, item.location, item.valid, numbers, table.seconds[numbers], views
        )
        return item, Job(video, table, takes, tone_map=self.tone_map)

    def _fetch(self, item: Item) -> tuple[Item, Job]:
        item, job = self.open(item)
        return item, job.prefetched()

    def _openers(self, items: list[Item], upcoming: Sequence[Item]) -> list[Callable[[], tuple[Item, Job]]]:
        """A function that opens each item. Remote ones are fetched on threads, with those to come."""
        if not any(item.location.file.is_remote for item in items):
            return [functools.partial(self.open, item) for item in items]
        threads = self._threads = self._threads or ThreadPoolExecutor(FETCHED_AHEAD)
        started, fetching = self._fetching, {}
        for item in (*items, *upcoming):
            if (key := (item.epoch, item.sample)) not in fetching:
                earlier = started.get(key)
                failed = earlier is None or (earlier.done() and isinstance(earlier.exception(), StorageError))
                fetching[key] = threads.submit(self._fetch, item) if failed else started[key]
        self._fetching = {(item.epoch, item.sample): fetching[item.epoch, item.sample] for item in upcoming}
        return [fetching[item.epoch, item.sample].result for item in items]

    def __call__(self, items: list[Item], upcoming: Sequence[Item] = ()) -> list[Group]:
        """`upcoming` is a hint of the items that will be asked for next."""
        jobs, failed = list[tuple[Item, Job]](), Group([])
        for item, opener in zip(items, self._openers(items, upcoming), strict=True):
            with item.noting_failure():
                opened, job = opener()
                # A fetch may serve an item twice, as itself and as the filler of a last batch.
                is_own = (opened.row, opened.valid) == (item.row, item.valid)
                jobs.append((opened if is_own else dataclasses.replace(opened, row=item.row, valid=item.valid), job))
            failed.items += [item] * (item.error is not None)
        groups = self._decode(jobs, failed, planes=self.planes)
        return [*groups, failed] if failed.items else groups

    def _decode(self, jobs: list[tuple[Item, Job]], failed: Group, *, planes: bool) -> list[Group]:
        """Decode jobs into one block. The list is emptied, so that each job's packets are freed for the next."""
        if not jobs:
            return []
        by_shape = defaultdict(list)
        for item, job in jobs:
            shapes = tuple((take.layout, take.shape) for take in job.takes.values())
            by_shape[shapes, item.views[CROPPED].size].append((item, job))
        jobs.clear()
        sets = [_Alike(by_shape.pop(shape), planes=planes) for shape in list(by_shape)]
        block, start, groups = self.blocks.take(sum(sum(alike.sizes.values()) for alike in sets)), 0, []
        for alike in sets:
            starts = {}
            for kind, size in alike.sizes.items():
                starts[kind], start = start, start + size
            groups += self._decode_alike(alike, block, starts, failed, jobs)
        block.end_loan()
        return groups + self._decode(jobs, failed, planes=False)

    def _decode_alike(
        self, alike: _Alike, block: Block, starts: dict[str, int], failed: Group, again: list[tuple[Item, Job]]
    ) -> list[Group]:
        """Jobs whose frames turn out not to suit planes are added to `again`."""
        group, ends, placed = Group([], alike.layouts), dict(starts), defaultdict(list)
        while alike.jobs:
            item, job = alike.jobs.popleft()
            outs = {kind: alike.place(kind, job, block.bytes[end:]) for kind, end in ends.items()}
            try:
                with item.noting_failure():
                    self._fill(job.prefetched(), outs, item)
            except OtherPlanes:
                again.append((item, job))
                continue
            (group if item.error is None else failed).items.append(item)
            if item.error is None:
                for kind, out in outs.items():
                    crop = job.renderers[kind].plane_crop if alike.as_planes[kind] else None
                    placed[kind].append((ends[kind] - starts[kind], crop))
                    ends[kind] += out.size
        for kind, places in placed.items():
            shape = alike.shapes[kind]
            if alike.as_planes[kind]:
                data = block.lend(starts[kind], (ends[kind] - starts[kind],))
                group.pixels[kind] = Planes.of(shape, data, *zip(*places, strict=True))
            else:
                group.pixels[kind] = block.lend(starts[kind], (len(places), *shape))
        return [group] if group.items else []

    def _fill(self, job: Job, outs: dict[str, NDArray[np.uint8]], item: Item) -> None:
        if job.fill(outs, self.nvdec):
            return
        job.fill(outs)
        if (kind := (job.table.codec, job.table.pix_fmt)) not in self._refused:
            self._refused.add(kind)
            message = "NVDEC cannot decode %s (%s, %s), so the CPU decodes it, and any others like it."
            logging.getLogger("streamvid").warning(message, item.location.name, *kind)
