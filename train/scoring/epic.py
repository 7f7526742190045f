"""The figures that the EPIC-KITCHENS challenges add to accuracy."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
import torch
from torch import Tensor

import streamvid as sv
from train.models.classifier import NO_TARGET
from train.scoring import metrics

OLDER, NEWER = "epic-kitchens-55", "epic-kitchens-100"
# EPIC-100's definitions: the rare classes, and the participants who are in its validation set alone.
TAIL = {
    "verb": {10, *range(12, 97)},
    "noun": {56, 59, 61, 62, 64, 65, *range(67, 300)} - {205, 240, 270, 275, 286, 288, 289, 290, 294, 295, 296},
}
UNSEEN_PARTICIPANTS = {"P18", "P32"}

Actions = Sequence[Sequence[int]]


def count_actions(data: sv.Dataset) -> list[list[int]]:
    """(verb, noun, count) for each pair that occurs."""
    if not {"verb", "noun"} <= data.labels.keys():
        return []
    pairs, counts = np.unique(np.stack([data.labels["verb"], data.labels["noun"]], 1), axis=0, return_counts=True)
    return np.column_stack([pairs, counts])[(pairs >= 0).all(1)].tolist()


def official_actions(packed: sv.Dataset, trained: Actions) -> Actions:
    """What many-shot classes are counted in. EPIC-55 has no `val` of its own: it is part of the training file."""
    if packed.name != OLDER or "train" not in packed.splits:
        return trained
    whole = count_actions(packed.subset([split for split in ("train", "val") if split in packed.splits]))
    return max(whole, trained, key=lambda actions: sum(count for _, _, count in actions))


def many_shot(
    found: Mapping[str, Tensor], targets: Mapping[str, Tensor], trained: Actions, official: Actions
) -> dict[str, dict[str, float | None]]:
    """Each head's precision and recall. `trained` are the columns of the head "action"."""
    classes, nouns = metrics.many_shot_classes(official), found["noun"].shape[1]
    figures = {
        label: metrics.precision_and_recall(found[label].argmax(1), targets[label], classes[label])
        for label in ("verb", "noun")
    }
    # Actions are numbered as pairs, since an official one may have no column.
    columns, listed = (torch.tensor([verb * nouns + noun for verb, noun, _ in some]) for some in (trained, official))
    truth = (targets["verb"] * nouns + targets["noun"]).masked_fill(targets["action"] == NO_TARGET, NO_TARGET)
    guesses = columns[found["action"].argmax(1)]
    return figures | {"action": metrics.precision_and_recall(guesses, truth, listed[classes["action"]].tolist())}


def subsets(
    found: Mapping[str, Tensor], targets: Mapping[str, Tensor], sources: Sequence[str]
) -> dict[str, dict[str, float | None]]:
    """Each head's top-1 on tail classes and on unseen participants. An action is in the tail if either part is."""
    tail = {label: torch.isin(targets[label], torch.tensor(list(TAIL[label]))) for label in TAIL}
    tail["action"] = tail["verb"] | tail["noun"]
    unseen = torch.tensor([PurePosixPath(source).name[:3].upper() in UNSEEN_PARTICIPANTS for source in sources])

    def top1(head: str, rows: Tensor) -> float | None:
        rows = rows & (targets[head] != NO_TARGET)
        return metrics.top_k(found[head][rows], targets[head][rows], 1) if rows.any() else None

    return {head: {"tail_top1": top1(head, tail[head]), "unseen_top1": top1(head, unseen)} for head in found}
