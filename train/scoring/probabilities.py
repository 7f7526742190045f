"""A model's probabilities for a whole dataset."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import streamvid as sv
from streamvid.labels import class_key
from train.engine.ranks import Ranks
from train.models.classifier import NO_TARGET, Classifier


def _mean_over_views(model: Classifier, batch: sv.Batch, ranks: Ranks, at_once: int | None) -> dict[str, Tensor]:
    has_views = batch.frame_indices.ndim == 3
    outputs = {name: output.flatten(0, 1) if has_views else output for name, output in batch.outputs.items()}
    count = len(batch) * (batch.frame_indices.shape[1] if has_views else 1)
    parts, size = [], -(-count // max(count // (at_once or count), 1))  # Even parts, of under twice `at_once`.
    for start in range(0, count, size):
        with ranks.autocast():
            parts.append(model({name: output[start : start + size] for name, output in outputs.items()}))
    return {
        head: torch.cat([part[head] for part in parts]).exp().unflatten(0, (len(batch), -1)).mean(1).cpu()
        for head in parts[0]
    }


@torch.no_grad()
def probabilities(
    model: Classifier, batches: Iterable[sv.Batch], videos: int, ranks: Ranks, *, at_once: int | None = None
) -> dict[str, Tensor]:
    """Each head's (videos, classes), from all ranks' batches. About `at_once` views pass through the model together."""
    model.eval()
    sums: dict[str, Tensor] = {}
    looks = torch.zeros(videos)
    for batch in batches:
        valid = batch.valid.cpu()  # A repeat that fills a rank's last batch does not count.
        looks.index_add_(0, batch.indices, valid.float())
        for head, values in _mean_over_views(model, batch, ranks, at_once).items():
            if head not in sums:
                sums[head] = torch.zeros(videos, values.shape[1])
            sums[head].index_add_(0, batch.indices[valid], values[valid])
    looks = ranks.total(looks)
    return {head: ranks.total(values) / looks[:, None] for head, values in sums.items()}


def labels_by_name(data: sv.Dataset, classes: Mapping[str, list[str]]) -> dict[str, NDArray[np.int32]]:
    """The videos' labels, numbered as in `classes`. Only the classes that occur need to be among them."""
    labels = {}
    for label, names in classes.items():
        if label not in data.labels:
            raise sv.StateError(f"The checkpoint predicts {label!r}, and the shards have {', '.join(data.labels)}.")
        if data.label_classes[label] == names:
            labels[label] = data.labels[label]
            continue
        exact, alike = {name: number for number, name in enumerate(names)}, defaultdict(list)
        for number, name in enumerate(names):
            alike[class_key(name)].append(number)
        theirs = data.label_classes[label]
        numbers = np.full(len(theirs) + 1, NO_TARGET, np.int32)  # The last is for videos with no label.
        for number in np.unique(data.labels[label][data.labels[label] >= 0]).tolist():
            name = theirs[number]
            if len(found := [exact[name]] if name in exact else alike[class_key(name)]) != 1:
                raise sv.StateError(
                    f"The shards have the class {name!r}, which is not among the checkpoint's {len(names):,}, "
                    f"such as {names[0]!r}. To learn other classes, train with --init."
                )
            numbers[number] = found[0]
        labels[label] = numbers[data.labels[label]]
    return labels


def targets_of(
    model: Classifier, data: sv.Dataset, device: torch.device, classes: Mapping[str, list[str]] | None = None
) -> dict[str, Tensor]:
    """Each head's right answers for a whole dataset, on the host. `classes` are the model's, if not the dataset's."""
    columns = data.labels if classes is None else labels_by_name(data, classes)
    labels = {name: torch.from_numpy(column).to(device, torch.int64) for name, column in columns.items()}
    return {head: target.cpu() for head, target in model.targets(labels).items()}
