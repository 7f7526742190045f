"""Dividing an epoch's samples into the lists that workers are asked for."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamvid.data.dataset import Dataset
from streamvid.data.rows import WHOLE
from streamvid.data.videos import read_table
from streamvid.data.weights import Draws
from streamvid.errors import InputError, StreamvidError
from streamvid.loading.decoder import Decoder
from streamvid.loading.framing import bytes_of
from streamvid.loading.items import Item
from streamvid.sampling import Plan

_UNKNOWN_VIDEO = {"frames": 300, "height": 720, "width": 1280}  # Assumed of videos that streamvid did not pack.
# Neighbouring spans are decoded together until they reach this many times as far as one of them, and then a keyframe.
_REACH = 24
_MAX_JOINED = 4096


def largest_sample(data: Dataset, decoder: Decoder) -> tuple[int, float]:
    """The bytes of its frames and, if all samples have the same crops, those that one frame of the video adds."""
    rows = data.rows
    frames, height, width = (int(rows.videos.stored(n, rows.ids).max()) or guess for n, guess in _UNKNOWN_VIDEO.items())
    if rows.spans is not None:
        longest = int(np.diff(rows.spans).max())
        frames = max(frames, longest) if (rows.spans[:, 1] == WHOLE).any() else longest
    with contextlib.suppress(InputError):  # A crop that does not fit is reported later, with its video's name.
        video = np.arange(frames) / 30, (height, width), width / height
        tries = range(1 if rows.spans is None else 16)
        samples = [decoder.framing.clips(*video, (0, 0, key), shuffle=decoder.shuffle) for key in tries]
        views = [{(kind, take.view) for clip in clips for kind, take in clip.takes.items()} for clips in samples]
        are_fixed = all(some == views[0] for some in views)
        return bytes_of(samples[0]), sum(3 * math.prod(view.size) for _, view in views[0]) if are_fixed else math.inf
    return 1, math.inf


@dataclass
class Requests:
    """A request is up to `size` samples of one step, or neighbouring spans of one video from any number of steps."""

    data: Dataset
    plan: Plan
    size: int
    sample_bytes: int
    frame_bytes: float
    max_bytes: int  # For neighbouring spans.

    def __post_init__(self) -> None:
        self._draws = Draws(self.data.rows, self.plan.seed, self.plan.shuffle)

    @property
    def joins(self) -> bool:
        return self.data.rows.spans is not None and not self.plan.shuffle

    def _items(self, epoch: int, position: int) -> Iterator[Item]:
        for step in self.plan.steps(epoch, position):
            chosen = zip(*self._draws.of(epoch, step.samples), step.valid, strict=True)
            for row, (sample, key, valid) in enumerate(chosen):
                yield Item.of(self.data, row, epoch, sample, key, valid, step.end)

    def _crosses_a_keyframe(self, before: Item, item: Item) -> bool:
        with contextlib.suppress(StreamvidError):  # The worker will meet it too.
            entries = read_table(item.location).entry_frames.searchsorted([before.span.start, item.span.start], "right")
            return bool(entries[0] != entries[1])
        return True

    def _runs(self, items: Iterator[Item]) -> Iterator[list[Item]]:
        """Each run is decoded from a keyframe, so long ones that start at one waste the least."""
        run, size, ids = list[Item](), 0.0, self.data.rows.ids
        for item in items:
            before, added = run[-1] if run else item, math.inf
            if run and ids[before.sample] == ids[item.sample] and item.span.stop and before.span.stop:
                length, hop = item.span.stop - item.span.start, item.span.start - before.span.start
                is_long = item.span.start - run[0].span.start >= _REACH * length or hop > _REACH * length
                if hop >= 0 and not (is_long and self._crosses_a_keyframe(before, item)):
                    new = max(hop, item.span.stop - before.span.stop, 1)
                    added = min(self.sample_bytes, new * self.frame_bytes)
            item.joins = size + added <= self.max_bytes and len(run) < _MAX_JOINED
            if run and not item.joins:
                yield run
                run = []
            run.append(item)
            size = size + added if item.joins else self.sample_bytes
        if run:
            yield run

    def of(self, epoch: int, position: int) -> Iterator[list[Item]]:
        """An epoch's, from `position` on."""
        items, request = self._items(epoch, position), list[Item]()
        for run in self._runs(items) if self.joins else ([item] for item in items):
            if request and (len(request) + len(run) > self.size or run[-1].step != request[0].step):
                yield request
                request = []
            request += run
        if request:
            yield request

    def of_all(self, epoch: int, position: int) -> Iterator[Iterator[list[Item]]]:
        """The rest of this epoch's, and those of all that follow."""
        return map(self.of, itertools.count(epoch), itertools.chain([position], itertools.repeat(0)))
