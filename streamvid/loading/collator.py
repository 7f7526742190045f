"""The one way from items to a Batch: decode, upload, derive. The loader, Stages and the doctor all take it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, require_type, require_whole
from streamvid.loading.batch import Batch
from streamvid.loading.decoder import Decoder
from streamvid.loading.items import Group, Item, failures
from streamvid.loading.pipeline import Outputs, Pipeline
from streamvid.loading.upload import Upload
from streamvid.ops import dispatch
from streamvid.outputs.context import Context, Transform
from streamvid.sampling import Sampler, Size


def _padded(rows: list[NDArray[Any]], filler: float) -> Tensor:
    table = np.full((len(rows), max(map(len, rows))), filler, rows[0].dtype)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(table)


def _joined(name: str, groups: list[Group], parts: list[Tensor]) -> Tensor:
    for group, part in zip(groups, parts, strict=True):
        if not isinstance(part, Tensor) or part.shape[:1] != (len(group.items),):
            raise InputError(f"The output {name!r} must be a tensor with one row for each clip.")
        if part.shape[1:] != parts[0].shape[1:]:
            raise InputError(
                f"{groups[0].items[0].location.source} and {group.items[0].location.source} cannot share a batch: "
                f"{name!r} would be {tuple(parts[0].shape[1:])} for one and {tuple(part.shape[1:])} for the other. "
                "Give the loader size=(h, w) or a crop, and a sampler of fixed length."
            )
    return torch.cat(parts)


class Collator:
    """The arguments are the Loader's."""

    def __init__(
        self,
        sampler: Sampler,
        *,
        size: Size | None = None,
        transforms: Sequence[Transform] = (),
        outputs: Outputs | None = None,
        shuffle: bool = False,
        seed: int = 0,
        tone_map: bool = True,
    ) -> None:
        require_type(Sampler, "a sampler, such as sv.Clip(16)", sampler=sampler)
        require_whole(seed=seed)
        self._pipeline = Pipeline(size, transforms, outputs)
        self._decoder = Decoder(sampler, self._pipeline.framing, seed, bool(shuffle), tone_map)

    def decoder(self, device: torch.device | None = None, *, nvdec: bool = False) -> Decoder:
        """A new decoder, whose groups suit `device` or, with None, any device."""
        planes = device is not None and dispatch.uses_cuda(torch.empty(0, device=device))
        return dataclasses.replace(self._decoder, planes=planes, nvdec=device.index if device and nvdec else None)

    def send(self, groups: list[Group], device: torch.device, *, join: bool = False) -> Upload:
        """Start copying decoded groups to the device, or raise the error of an item that failed."""
        for item in failures(groups):
            assert item.error is not None
            raise item.error
        # A batch may come in pieces. On the CPU, joining its outputs copies less than joining its frames.
        return Upload(groups, device, join=join or device.type != "cpu" or self._pipeline.has_callables)

    def _context(self, items: list[Item], device: torch.device) -> Context:
        samples = tuple(item.sample for item in items)
        return Context(self._decoder.seed, items[0].epoch, samples, self._decoder.shuffle, device)

    def collate(self, sent: Upload, labels: Mapping[str, NDArray[Any]]) -> Batch:
        """Run the pipeline on each group, and put the results in the order of the rows. `labels` go by row."""
        groups, device = sent.take(), sent.device
        results = [self._pipeline.run(group, self._context(group.items, device)) for group in groups]
        outputs, items = results[0], [item for group in groups for item in group.items]
        if len(groups) > 1:
            outputs = {name: _joined(name, groups, [result[name] for result in results]) for name in outputs}
        order = np.argsort([item.row for item in items])
        if (np.diff(order) < 0).any():
            outputs = {name: values.index_select(0, upload(order, device)) for name, values in outputs.items()}
        items = [items[i] for i in order]
        return Batch(
            outputs,
            {name: upload(column, device, torch.int64) for name, column in labels.items()},
            upload([item.valid for item in items], device),
            [item.location.source for item in items],
            torch.tensor([item.sample for item in items]),
            _padded([item.numbers for item in items], -1),
            _padded([item.seconds for item in items], np.nan),
        )
