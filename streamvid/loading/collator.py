"""The one way from items to a Batch: decode, upload, derive. The loader, Stages and the doctor all take it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid._kernels.threads import concatenate, take
from streamvid._kernels.transfer import upload
from streamvid.data.fields import unknown
from streamvid.errors import InputError, require_type, require_whole
from streamvid.loading.batch import Batch
from streamvid.loading.decoder import Decoder
from streamvid.loading.fields import Fields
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


def _joined(name: str, groups: list[Group], parts: list[Tensor], *, pads: bool) -> Tensor:
    """With `pads`, zeros fill the second axis."""
    for group, part in zip(groups, parts, strict=True):
        if not isinstance(part, Tensor) or part.shape[:1] != (len(group.items),):
            raise InputError(f"The output {name!r} must be a tensor with one row for each clip.")
        if part.shape[1 + pads :] != parts[0].shape[1 + pads :]:
            raise InputError(
                f"{groups[0].items[0].location.source} and {group.items[0].location.source} cannot share a batch: "
                f"{name!r} would be {tuple(parts[0].shape[1:])} for one and {tuple(part.shape[1:])} for the other. "
                "Give the loader size=(h, w) or a crop, and a sampler of fixed length or EveryFrame(at_most=N)."
            )
    if not pads:
        return concatenate(parts)
    counts = list(map(len, parts))
    joined = parts[0].new_zeros((sum(counts), max(part.shape[1] for part in parts), *parts[0].shape[2:]))
    for place, part in zip(joined.split(counts), parts, strict=True):
        place[:, : part.shape[1]] = part
    return joined


@dataclasses.dataclass
class _Labels:
    """A source for `ctx.labels`."""

    columns: Mapping[str, NDArray[Any]]

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def values(self, name: str, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if name not in self.names:
            raise unknown("label", name, self.names)
        return self.columns[name][places].astype(np.int64)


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
        self._pipeline = Pipeline(sampler, size, transforms, outputs)
        self._decoder = Decoder(self._pipeline.framing, seed, bool(shuffle), tone_map)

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

    def _context(self, items: list[Item], device: torch.device, labels: _Labels, fields: Fields) -> Context:
        rows = [item.row for item in items]
        return Context(
            self._decoder.seed,
            items[0].epoch,
            tuple(item.sample for item in items),
            self._decoder.shuffle,
            device,
            keys=tuple(item.key for item in items),
            views=tuple(item.view for item in items),
            labels=Fields((), labels, rows, device),
            fields=fields.of_rows(rows),
        )

    def _pads(self, name: str, groups: list[Group], parts: list[Tensor]) -> bool:
        """Whether an output is sound, or has an entry for each frame of clips that may differ in length."""
        if len(parts) == 1 or not self._decoder.framing.samplers[0].pads:
            return len(parts) > 1 and name in self._pipeline.sounds
        lengths = [getattr(part, "shape", ())[1:2] for part in parts]
        return name in self._pipeline.sounds or lengths == [(len(group.items[0].numbers),) for group in groups]

    def collate(self, sent: Upload, labels: Mapping[str, NDArray[Any]], fields: Fields | None = None) -> Batch:
        """Run the pipeline on each group, and put the results in order. `labels` and `fields` go by row."""
        groups, device, fields = sent.take(), sent.device, Fields() if fields is None else fields
        contexts = (self._context(group.items, device, _Labels(labels), fields) for group in groups)
        results, moves = zip(*map(self._pipeline.run, groups, contexts), strict=True)
        parts = {name: [result[name] for result in results] for name in results[0]}
        outputs = results[0]
        if len(groups) > 1 or self._pipeline.has_views:
            outputs = {n: _joined(n, groups, own, pads=self._pads(n, groups, own)) for n, own in parts.items()}
        matrices, items = concatenate(moves), [i for group in groups for i in group.items]
        order = np.argsort([item.row for item in items], kind="stable")
        if (np.diff(order) < 0).any():
            places = upload(order, device)
            outputs, matrices = {name: take(values, places) for name, values in outputs.items()}, matrices[places]
        items, views = [items[i] for i in order], self._decoder.framing.views
        samples = items[::views]

        def by_sample(values: Tensor) -> Tensor:
            return values.unflatten(0, (-1, views)) if self._pipeline.has_views else values

        return Batch(
            {name: by_sample(values) for name, values in outputs.items()},
            {name: upload(column, device, torch.int64) for name, column in labels.items()},
            upload([item.valid for item in samples], device),
            [item.location.source for item in samples],
            torch.tensor([item.sample for item in samples]),
            by_sample(_padded([item.numbers for item in items], -1)),
            by_sample(_padded([item.seconds for item in items], np.nan)),
            by_sample(upload(_padded([item.mask for item in items], False), device)),
            by_sample(matrices),
            fields,
        )
