"""Stages for a user's own `webdataset` pipeline, for sources that cannot seek."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from streamvid import feed
from streamvid.assemble import assemble
from streamvid.batch import Batch
from streamvid.dataset import table_of
from streamvid.errors import InputError, VideoError, require_positive
from streamvid.folder import main_video
from streamvid.messages import Group
from streamvid.sampling import Sampler, Size
from streamvid.sampling.seeding import digest
from streamvid.shards import Storage
from streamvid.shards.foreign import sample_labels
from streamvid.transforms.context import Transform
from streamvid.transforms.pipeline import Outputs, Pipeline
from streamvid.upload import Upload
from streamvid.worker import Decoder

Sample = dict[str, Any]


class Stages:
    """Use as `wds.WebDataset(urls).compose(stages.decode, stages.batch(8))`. The options are the Loader's,
    and `storage` and `tone_map` the Dataset's.

    `shuffle` makes the choice of frames random; the order of samples is the pipeline's. A stream has no frame
    tables, so each video is decoded in full when it is first seen, and its table is kept in the cache of `storage`.
    """

    def __init__(
        self,
        sampler: Sampler,
        *,
        size: Size | None = None,
        transforms: Sequence[Transform] = (),
        outputs: Outputs | None = None,
        shuffle: bool = False,
        seed: int = 0,
        storage: Storage = Storage(),
        tone_map: bool = True,
    ) -> None:
        self._pipeline = Pipeline(size, transforms, outputs)
        self._decoder = Decoder(sampler, self._pipeline.framing, seed, shuffle, tone_map=tone_map)
        self._storage, self._passes = storage, 0

    def decode(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Replace the video in each undecoded sample by its chosen frames, under "frames"."""
        # A DataLoader's new workers count passes from 0 again, but have new seeds.
        worker, self._passes = torch.utils.data.get_worker_info(), self._passes + 1
        this_pass = self._passes, worker.seed if worker else 0
        for sample in samples:
            key = sample["__key__"]
            field = main_video([name for name, value in sample.items() if isinstance(value, bytes)])
            if field is None:
                raise InputError(f"The sample {key!r} holds no undecoded video.")
            video, number = io.BytesIO(sample[field]), int.from_bytes(digest(*this_pass, ascii(key), size=7))
            try:
                job = self._decoder.plan(
                    0, number, video, table_of(sample[field], self._storage, f"The sample {key!r}")
                )
                pixels = np.empty(job.shape, np.uint8)
                job.fill(pixels)
            except VideoError as error:
                raise VideoError(f"The sample {key!r} cannot be decoded: {error}.") from None
            frames = Group(job.layout, [job.shot(0, number, f"{key}.{field}")], torch.from_numpy(pixels)[None])
            yield {name: value for name, value in sample.items() if name != field} | {"frames": frames}

    def batch(self, size: int, device: str | torch.device = "cpu") -> Callable[[Iterable[Sample]], Iterator[Batch]]:
        """A stage from decoded samples to Batches. For CUDA, put it after the DataLoader: workers cannot use CUDA."""
        require_positive(size=size)
        return _Batcher(self, size, feed.resolve_device(device))

    def _assemble(self, samples: list[Sample], device: torch.device) -> Batch:
        groups = [Group(*sample["frames"]) for sample in samples]
        groups = [group._replace(shots=[group.shots[0]._replace(row=row)]) for row, group in enumerate(groups)]
        found = [sample_labels(sample) for sample in samples]
        labels = {name: np.array([one.get(name, -1) for one in found]) for name in set[str]().union(*found)}
        uploaded = Upload(groups, device).take()
        return assemble(uploaded, self._decoder, self._pipeline, 0, lambda _: labels, [True] * len(samples))


class _Batcher:
    """A class, where a closure could not be sent to spawned workers."""

    def __init__(self, stages: Stages, size: int, device: torch.device) -> None:
        self._stages, self._size, self._device = stages, size, device

    def __call__(self, samples: Iterable[Sample]) -> Iterator[Batch]:
        samples = iter(samples)
        while group := list(itertools.islice(samples, self._size)):
            yield self._stages._assemble(group, self._device)
