"""Stages for a user's own `webdataset` pipeline, for sources that cannot seek."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from streamvid.errors import InputError, require_positive, require_type
from streamvid.labels.folder import main_video
from streamvid.loading.batch import Batch
from streamvid.loading.collator import Collator
from streamvid.loading.items import Item
from streamvid.loading.pipeline import Outputs
from streamvid.loading.process import resolve_device
from streamvid.outputs.context import Transform
from streamvid.sampling import Sampler, Size
from streamvid.sampling.seeding import digest
from streamvid.shards import Location
from streamvid.shards.foreign import sample_labels
from streamvid.storage import Storage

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
        require_type(Storage, "an sv.Storage", storage=storage)
        self._collator = Collator(
            sampler, size=size, transforms=transforms, outputs=outputs, shuffle=shuffle, seed=seed, tone_map=tone_map
        )
        self._decoder = self._collator.decoder()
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
            name, number = f"{key}.{field}", int.from_bytes(digest(*this_pass, ascii(key), size=7))
            file = self._storage.in_memory(f"The sample {key!r}", sample[field])
            (group,) = self._decoder([Item(0, 0, number, number, Location(file, name, 0, file.size))])
            if (error := group.items[0].error) is not None:
                raise error
            group.items[0].location = Location(dataclasses.replace(file, held=(0, b"")), name, 0, file.size)
            yield {other: value for other, value in sample.items() if other != field} | {"frames": group}

    def batch(self, size: int, device: str | torch.device = "cpu") -> Callable[[Iterable[Sample]], Iterator[Batch]]:
        """A stage from decoded samples to Batches. For CUDA, put it after the DataLoader: workers cannot use CUDA."""
        require_positive(size=size)
        return functools.partial(self._batches, size=size, device=resolve_device(device))

    def _batches(self, samples: Iterable[Sample], *, size: int, device: torch.device) -> Iterator[Batch]:
        samples = iter(samples)
        while some := list(itertools.islice(samples, size)):
            groups = [
                dataclasses.replace(sample["frames"], items=[dataclasses.replace(sample["frames"].items[0], row=row)])
                for row, sample in enumerate(some)
            ]
            found = [sample_labels(sample) for sample in some]
            labels = {name: np.array([one.get(name, -1) for one in found]) for name in set[str]().union(*found)}
            yield self._collator.collate(self._collator.send(groups, device, join=True), labels)
