"""A model's probabilities for a whole dataset."""

from collections.abc import Iterable

import torch
from torch import Tensor

import streamvid as sv
from train.models.classifier import Classifier
from train.ranks import Ranks


@torch.no_grad()
def probabilities(model: Classifier, batches: Iterable[sv.Batch], videos: int, ranks: Ranks) -> dict[str, Tensor]:
    """Each head's (videos, classes), averaged over the times that a video occurs in any rank's batches."""
    model.eval()
    sums: dict[str, Tensor] = {}
    looks = torch.zeros(videos)
    for batch in batches:
        with ranks.autocast():
            scores = model(batch.outputs)
        valid = batch.valid.cpu()  # A repeat that fills a rank's last batch does not count.
        looks.index_add_(0, batch.indices, valid.float())
        for head, values in scores.items():
            if head not in sums:
                sums[head] = torch.zeros(videos, values.shape[1])
            sums[head].index_add_(0, batch.indices[valid], values.exp().cpu()[valid])
    looks = ranks.total(looks)
    return {head: ranks.total(values) / looks[:, None] for head, values in sums.items()}


def targets_of(model: Classifier, data: sv.Dataset, device: torch.device) -> dict[str, Tensor]:
    """Each head's right answers for a whole dataset, on the host."""
    labels = {name: torch.from_numpy(column).to(device, torch.int64) for name, column in data.labels.items()}
    return {head: target.cpu() for head, target in model.targets(labels).items()}
