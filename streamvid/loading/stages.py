"""Stages for a user's own `webdataset` pipeline, for sources that cannot seek."""

import dataclasses
import functools
import itertools
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from streamvid.errors import InputError, require_positive, require_type
from streamvid.labels.folder import is_video_field
from streamvid.loading.batch import Batch
from streamvid.loading.collator import Collator
from streamvid.loading.fields import Fields, Records
from streamvid.loading.items import Item
from streamvid.loading.pipeline import Outputs
from streamvid.loading.process import resolve_device
from streamvid.outputs.context import Transform
from streamvid.sampling import Sampler, Size
from streamvid.sampling.seeding import digest
from streamvid.shards import Location, members
from streamvid.shards.fields import fields_of
from streamvid.shards.foreign_labels import class_number, class_text, said_in_json
from streamvid.shards.index import NO_LABEL
from streamvid.storage import Storage

Sample = dict[str, Any]
_MAX_WITHOUT_VIDEO = 10_000  # In a row. A stream that repeats has no end at which to find that it holds none.


def _own_labels(sample: Sample) -> dict[str, int] | None:
    """The labels in the JSON of a sample that streamvid packed, or None for any other."""
    try:
        description: Any = json.loads(text) if isinstance(text := sample.get("json"), bytes) else text
    except (ValueError, RecursionError):
        return None
    is_ours = isinstance(description, dict) and {"source", "labels", "splits"} <= description.keys()
    return description["labels"] if is_ours else None


def _fields(sample: Sample) -> dict[str, Any]:
    """Its members that are text or arrays, and whatever earlier stages have decoded or added."""
    found = {
        name: members.decoded(name, value, f"The sample {sample['__key__']!r}") if isinstance(value, bytes) else value
        for name, value in sample.items()
        if not name.startswith("__") and (not isinstance(value, bytes) or members.is_text(name) or name.endswith("npy"))
    }
    if _own_labels(sample) is not None:
        found["json"] = found["json"].get("metadata", {})
    return fields_of(found)


def _videos_in(sample: Sample, notes: Counter[str]) -> Iterator[tuple[Sample, str, bytes]]:
    """The rest of the sample, the name and the bytes of each video. webdataset joins those with dots in their keys."""
    key, fields = sample["__key__"], {name: value for name, value in sample.items() if not name.startswith("__")}
    about = {name: value for name, value in sample.items() if name not in fields}
    if any(is_video_field(name) and not isinstance(value, bytes) for name, value in fields.items()):
        if not any(is_video_field(name) and isinstance(value, bytes) for name, value in fields.items()):
            raise InputError(f"The sample {key!r} holds no undecoded video.")
        about |= {name: fields.pop(name) for name in list(fields) if not isinstance(fields[name], bytes)}
    others = [name for name, value in fields.items() if name != "json" and isinstance(value, bytes)]
    if len(others) == 1 and not is_video_field(others[0]) and _own_labels(sample) is not None:
        found = [members.Sample(key, fields, others[0], "")]  # Our own videos keep any ending that they came with.
    else:
        found = list(members.samples_of_key(key, list(fields.items()), notes))
    for one in found:
        rest = {one.own(name): value for name, value in one.fields.items() if name != one.video}
        if one.label_field:
            rest["cls"] = one.fields[one.label_field]
        whole_key = f"{key}.{one.rest_of_key}".removesuffix(".")
        yield about | rest | {"__key__": whole_key}, f"{key}.{one.video}", one.fields[one.video]


def _videos(samples: Iterable[Sample]) -> Iterator[tuple[Sample, str, bytes]]:
    """What is left out is told when it first happens, and counted at the stream's end."""
    notes, log, given, without = Counter[str](), logging.getLogger("streamvid"), 0, 0
    for sample in samples:
        known = +notes
        found = list(_videos_in(sample, notes))
        for kind in (+notes).keys() - known.keys():
            log.warning("Up to the sample %r, %s.", sample["__key__"], members.NOTES[kind].format(notes[kind]))
        given, without = given + len(found), 0 if found else without + 1
        if without >= _MAX_WITHOUT_VIDEO:
            raise InputError(f"{without:,} samples in a row, up to {sample['__key__']!r}, hold no undecoded video.")
        yield from found
    if without and not given:
        raise InputError(f"The sample {sample['__key__']!r} holds no undecoded video, nor does any other.")
    for kind, count in notes.items():
        if count > 1:
            log.warning("In the whole stream, %s.", members.NOTES[kind].format(count))


class Stages:
    """Use as `wds.WebDataset(urls).compose(stages.decode, stages.batch(8))`. The options are the Loader's,
    and `storage` and `tone_map` the Dataset's.

    `shuffle` makes the choice of frames random; the order of samples is the pipeline's. A stream has no frame
    tables, so each video's is made when it is first seen, and is kept in the cache of `storage`.
    `classes` lists the class names in order, for labels that are names. Samples with no video are left out,
    with a warning.

    Raises:
        InputError, VideoError: While iterating, for a stream with no video, or a video that cannot be decoded.

    Example:
        >>> import webdataset as wds
        >>> stages = sv.Stages(sv.Clip(4), size=(32, 32))
        >>> stream = wds.WebDataset("shards/000.tar", shardshuffle=False).compose(stages.decode, stages.batch(1))
        >>> next(iter(stream))["rgb"].shape
        torch.Size([1, 4, 3, 32, 32])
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
        classes: Sequence[str] = (),
    ) -> None:
        require_type(Storage, "an sv.Storage", storage=storage)
        require_type(list | tuple, "a list of names", classes=classes)
        self._numbers, self._told_of_names = {str(name): number for number, name in enumerate(classes)}, False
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
        for sample, name, video in _videos(samples):
            key = sample["__key__"]
            number = int.from_bytes(digest(*this_pass, ascii(key), size=7))
            file = self._storage.in_memory(f"The sample {key!r}", video)
            (group,) = self._decoder([Item(0, 0, number, number, Location(file, name, 0, file.size))])
            if (error := group.items[0].error) is not None:
                raise error
            for item in group.items:
                item.location = Location(dataclasses.replace(file, held=(0, b"")), name, 0, file.size)
            yield sample | {"frames": group}

    def _labels(self, sample: Sample) -> dict[str, int]:
        """From a sample's `.cls`, or else from its JSON."""
        if "cls" in sample:
            text = class_text(field if isinstance(field := sample["cls"], bytes) else str(field).encode())
        elif (own := _own_labels(sample)) is not None:
            return own
        else:
            record = sample.get("json")
            encoded = record if isinstance(record, bytes) else json.dumps(record, default=repr, skipkeys=True).encode()
            if not (text := said_in_json(encoded)[0] or ""):
                return {}
        number = self._numbers.get(text, class_number(text))
        if text and number == NO_LABEL:
            if self._numbers:
                raise InputError(f"The sample {sample['__key__']!r} has the class {text!r}, which is not in classes=.")
            if not self._told_of_names:
                message = "The sample %r has the class %r, and so no label. Give sv.Stages the names as classes=."
                logging.getLogger("streamvid").warning(message, sample["__key__"], text)
            self._told_of_names = True
        return {"class": number}

    def batch(self, size: int, device: str | torch.device = "cpu") -> Callable[[Iterable[Sample]], Iterator[Batch]]:
        """A stage from decoded samples to Batches. For CUDA, put it after the DataLoader: workers cannot use CUDA."""
        require_positive(size=size)
        return functools.partial(self._batches, size=size, device=resolve_device(device))

    def _batches(self, samples: Iterable[Sample], *, size: int, device: torch.device) -> Iterator[Batch]:
        samples = iter(samples)
        while some := list(itertools.islice(samples, size)):
            groups = [
                dataclasses.replace(group, items=[dataclasses.replace(item, row=row) for item in group.items])
                for row, group in enumerate(sample["frames"] for sample in some)
            ]
            found = list(map(self._labels, some))
            labels = {name: np.array([one.get(name, -1) for one in found]) for name in set[str]().union(*found)}
            rest = [{name: value for name, value in sample.items() if name != "frames"} for sample in some]
            fields = Fields((), Records(map(_fields, rest)), range(len(some)), device)
            yield self._collator.collate(self._collator.send(groups, device, join=True), labels, fields)
