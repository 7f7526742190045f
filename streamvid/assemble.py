"""From decoded groups to a Batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamvid.batch import Batch
from streamvid.errors import InputError
from streamvid.ops.backend import upload
from streamvid.transforms.context import Context
from streamvid.transforms.pipeline import Pipeline
from streamvid.upload import Uploaded
from streamvid.worker import Decoder


def _padded(rows: list[NDArray[Any]], filler: float) -> Tensor:
    table = np.full((len(rows), max(map(len, rows))), filler, rows[0].dtype)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(table)


def _require_one_shape(name: str, sources: list[str], shapes: list[tuple[int, ...]]) -> None:
    for source, shape in zip(sources, shapes, strict=True):
        if shape != shapes[0]:
            raise InputError(
                f"{sources[0]} and {source} cannot share a batch: {name} would be {shapes[0]} for one and {shape} for "
                "the other. Give the loader size=(h, w) or a crop, and a sampler of fixed length."
            )


def assemble(
    groups: list[Uploaded],
    decoder: Decoder,
    pipeline: Pipeline,
    epoch: int,
    labels_of: Callable[[list[int]], Mapping[str, NDArray[Any]]],
    valid: Sequence[bool],
) -> Batch:
    """Run the pipeline on each group, and put the results in the order of the batch's rows.

    `labels_of` maps sample numbers to their labels, and `valid` goes by row.
    """
    device, results = groups[0].pixels.device, []
    for group in groups:
        views = [shot.view for shot in group.shots if shot.view is not None]
        if views:
            _require_one_shape("the frames", [shot.source for shot in group.shots], [view.size for view in views])
        ctx = Context(decoder.seed, epoch, tuple(shot.sample for shot in group.shots), decoder.shuffle, device)
        numbers = np.stack([shot.numbers for shot in group.shots])
        results.append(pipeline.run(group.pixels, group.layout, views or None, numbers, ctx))
    shots = [shot for group in groups for shot in group.shots]
    order = np.argsort([shot.row for shot in shots])
    outputs = results[0]
    for name in outputs if len(groups) > 1 else ():
        parts = [result[name] for result in results]
        _require_one_shape(repr(name), [group.shots[0].source for group in groups], [tuple(p.shape[1:]) for p in parts])
        outputs[name] = torch.cat(parts)
    if (np.diff(order) < 0).any():
        outputs = {name: values.index_select(0, upload(order, device)) for name, values in outputs.items()}
    shots = [shots[i] for i in order]
    samples = [shot.sample for shot in shots]
    return Batch(
        outputs,
        {name: upload(column, device, torch.int64) for name, column in labels_of(samples).items()},
        upload(valid, device),
        [shot.source for shot in shots],
        torch.tensor(samples),
        _padded([shot.numbers for shot in shots], -1),
        _padded([shot.seconds for shot in shots], np.nan),
    )
