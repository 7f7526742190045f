"""A worker's job: a pure function from items to groups of uint8 frames."""

import dataclasses
import functools
import logging
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.data.job import Job
from streamvid.errors import StorageError, StreamvidError, naming
from streamvid.loading.blocks import Block, Blocks
from streamvid.loading.framing import Clip, Framing
from streamvid.loading.items import Group, Item, Pooled
from streamvid.ops.yuv import Planes
from streamvid.shards.recent import open_recent
from streamvid.video import FrameTable
from streamvid.video.render import OtherPlanes
from streamvid.video.sound import Listener

FETCHED_AHEAD = 64  # Remote samples that each worker has on their way while it decodes.
_ALIGNMENT = 64
_KEPT_OPEN_FRAMES = 10_000  # A video this long stays open for its sound, for as long as its table is kept.


class Work(NamedTuple):
    """Samples of one video and one shape, as they were `asked` for, and as an item and a clip for each view."""

    asked: list[Item]
    items: list[Item]
    clips: list[Clip]
    job: Job


def _runs(items: Iterable[Item]) -> list[list[Item]]:
    runs: list[list[Item]] = []
    for item in items:
        if item.joins and runs:
            runs[-1].append(item)
        else:
            runs.append([item])
    return runs


class _Alike:
    """Work of one shape. Each kind of its frames is sent as RGB or as YUV planes, whichever is fewer bytes."""

    def __init__(self, works: list[Work], *, planes: bool) -> None:
        self.works, self.layouts, self.shapes = deque(works), works[0].clips[0].layouts, works[0].job.shapes
        self.slots = works[0].job.slots  # Pooled work is alone in its set.
        self.as_planes, self.sizes = dict[str, bool](), dict[str, int]()
        for kind, shape in self.shapes.items():
            crops = [work.job.plane_crop(kind) for work in works if planes]
            rgb_bytes, plane_bytes = len(works) * math.prod(shape), shape[0] * sum(c.frame_bytes for c in crops if c)
            self.as_planes[kind] = planes and all(crops) and plane_bytes < rgb_bytes
            self.sizes[kind] = -(-(plane_bytes if self.as_planes[kind] else rgb_bytes) // _ALIGNMENT) * _ALIGNMENT

    def place(self, kind: str, job: Job, memory: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The start of `memory`, in the form that a job fills."""
        shape = self.shapes[kind]
        if self.as_planes[kind] and (crop := job.plane_crop(kind)):
            shape = shape[0], crop.frame_bytes
        return memory[: math.prod(shape)].reshape(shape)


@dataclasses.dataclass(eq=False)
class Decoder:
    """With `planes`, frames may be left as YUV for a GPU to finish. `nvdec` is the index of a GPU to decode on."""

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
        self._fetching: dict[object, Future[list[Work]]] = {}
        self._listeners = weakref.WeakKeyDictionary[FrameTable, Listener]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._threads, self._fetching, self.blocks = None, {}, Blocks()
        self._listeners.clear()

    def open(self, run: list[Item]) -> list[Work]:
        """Choose the frames and views of some samples of one video."""
        video, table = open_recent(run[0].location)
        by_form: dict[object, tuple[list[Item], list[Item], list[Clip]]] = {}
        for item in run:
            clips = self.framing.clips(
                table.seconds[item.span],
                table.upright_size,
                table.upright_aspect,
                (self.seed, item.epoch, item.key),
                shuffle=self.shuffle,
                first_frame=item.span.start,
            )
            asked, items, alike = by_form.setdefault(clips[0].form, ([], [], []))
            asked.append(item)
            alike += clips
            for view, clip in enumerate(clips):
                numbers = clip.sampled
                found = view, numbers, table.seconds[numbers], clip.choice.mask, clip.views
                what = item.row, item.epoch, item.sample, item.key, item.location, item.span, item.valid, item.step
                items.append(Item(*what, False, *found))
        works: list[Work] = []
        for asked, items, clips in by_form.values():
            takes = {kind: [clip.takes[kind] for clip in clips] for kind in clips[0].takes}
            file = video.opened_again(run[0].location) if works else video
            works.append(
                Work(asked, items, clips, Job(file, table, takes, tone_map=self.tone_map, pooled=len(asked) > 1))
            )
        return works

    def fetch(self, run: list[Item]) -> list[Work]:
        """`open`, and read what will be decoded."""
        works = self.open(run)
        for work in works:
            work.job.prefetched()
        return works

    def _openers(self, runs: list[list[Item]], upcoming: Sequence[Item]) -> list[Callable[[], list[Work]]]:
        """A function that opens each run. Remote ones are fetched on threads, with those to come."""
        if not any(item.location.file.is_remote for item in (*(run[0] for run in runs), *upcoming)):
            return [functools.partial(self.open, run) for run in runs]
        threads = self._threads = self._threads or ThreadPoolExecutor(FETCHED_AHEAD)
        started, fetching = self._fetching, []
        for run in (*runs, *_runs(upcoming)):
            key = run[0].epoch, run[0].step, run[0].row, run[0].key, run[0].valid, len(run)
            earlier = started.get(key)
            failed = earlier is None or (earlier.done() and isinstance(earlier.exception(), StorageError))
            fetching.append((key, threads.submit(self.fetch, run) if failed else started[key]))
        self._fetching = dict(fetching[len(runs) :])
        return [future.result for _, future in fetching[: len(runs)]]

    def __call__(self, items: list[Item], upcoming: Sequence[Item] = ()) -> list[Group]:
        """`upcoming` is a hint of the items that will be asked for next."""
        runs = _runs(items)
        return self._answer(runs, self._openers(runs, upcoming))

    def _answer(self, runs: list[list[Item]], openers: list[Callable[[], list[Work]]]) -> list[Group]:
        works, failed = list[Work](), list[tuple[list[Item], Exception]]()
        for run, opener in zip(runs, openers, strict=True):
            try:
                with naming(run[0].location):
                    works += opener()
            except StreamvidError as error:
                failed.append((run, error.with_traceback(None)))
        openers.clear()
        groups = self._decode(works, failed, planes=self.planes)
        for run, fault in failed:
            if len(run) == 1 or isinstance(fault, StorageError):
                groups.append(Group([dataclasses.replace(item, error=fault) for item in run]))
                continue
            for item in run:  # Whether a sample fails must not depend on its neighbours.
                groups += self._answer([[item]], [functools.partial(self.open, [item])])
        return groups

    def _decode(self, works: list[Work], failed: list[tuple[list[Item], Exception]], *, planes: bool) -> list[Group]:
        """Decode into one block. The list is emptied, so that each job's packets are freed for the next."""
        if not works:
            return []
        by_form = defaultdict(list)
        for number, work in enumerate(works):
            by_form[number if work.job.slots else (work.clips[0].form, work.items[0].step)].append(work)
        works.clear()
        sets = [_Alike(by_form.pop(form), planes=planes) for form in list(by_form)]
        block, start, groups = self.blocks.take(sum(sum(alike.sizes.values()) for alike in sets)), 0, []
        for alike in sets:
            starts = {}
            for kind, size in alike.sizes.items():
                starts[kind], start = start, start + size
            groups += self._decode_alike(alike, block, starts, failed, works)
        block.end_loan()
        return groups + self._decode(works, failed, planes=False)

    def _decode_alike(
        self,
        alike: _Alike,
        block: Block,
        starts: dict[str, int],
        failed: list[tuple[list[Item], Exception]],
        again: list[Work],
    ) -> list[Group]:
        """Work whose frames turn out not to suit planes is added to `again`."""
        group, ends, placed = Group([], alike.layouts), dict(starts), defaultdict(list)
        while alike.works:
            work = alike.works.popleft()
            outs = {kind: alike.place(kind, work.job, block.bytes[end:]) for kind, end in ends.items()}
            try:
                with naming(work.items[0].location):
                    self._fill(work, outs)
            except OtherPlanes:
                again.append(work)
                continue
            except StreamvidError as error:
                failed.append((work.asked, error.with_traceback(None)))
                continue
            group.items += work.items
            for kind, out in outs.items():
                crop = work.job.plane_crop(kind) if alike.as_planes[kind] else None
                placed[kind].append((ends[kind] - starts[kind], crop))
                ends[kind] += out.size
        for kind, places in placed.items():
            shape = alike.shapes[kind]
            if alike.as_planes[kind]:
                data = block.lend(starts[kind], (ends[kind] - starts[kind],))
                group.pixels[kind] = Planes.of(shape, data, *zip(*places, strict=True))
            elif alike.slots:
                group.pixels[kind] = Pooled(block.lend(starts[kind], shape), alike.slots[kind])
            else:
                clips = len(group.items), shape[0] // self.framing.views
                group.pixels[kind] = block.lend(starts[kind], (*clips, *shape[1:]))
        return [group] if group.items else []

    def _fill(self, work: Work, outs: dict[str, NDArray[np.uint8]]) -> None:
        job = work.job.prefetched()
        if not job.fill(outs, self.nvdec):
            job.fill(outs)
            if (kind := (job.table.codec, job.table.pix_fmt)) not in self._refused:
                self._refused.add(kind)
                message = "NVDEC cannot decode %s (%s, %s), so the CPU decodes it, and any others like it."
                logging.getLogger("streamvid").warning(message, work.items[0].location.name, *kind)
        if self.framing.sample_rates:
            self._listen(work)

    def _listen(self, work: Work) -> None:
        table, video = work.job.table, work.job.video
        listener = self._listeners.get(table) or Listener(video, table.duration_seconds)
        read = functools.cache(listener.read)
        for item, clip in zip(work.items, work.clips, strict=True):
            end = table.start_of(len(table) if item.span.stop is None else item.span.stop)
            times = clip.choice.covered(end, self.framing.samplers[0].fps)
            item.sounds = {rate: read(*times, rate, end=end) for rate in self.framing.sample_rates}
        if len(table) < _KEPT_OPEN_FRAMES:
            listener.close()
        else:
            self._listeners[table] = listener
            video.hold([])
