"""Checkpoints that predict together, each with its own preprocessing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

import streamvid as sv
from train.engine.checkpoint import Checkpoint, require_same_classes
from train.engine.ranks import Ranks
from train.scoring import probabilities


class Ensemble:
    def __init__(self, paths: Sequence[Path], ranks: Ranks) -> None:
        self.checkpoints, self._ranks = [Checkpoint.load(path) for path in paths], ranks
        first = self.checkpoints[0]
        for path, other in zip(paths, self.checkpoints, strict=True):
            require_same_classes(first.classes, str(paths[0]), other.classes, str(path))
            if (first.fold, first.actions) != (other.fold, other.actions):
                raise sv.StateError(
                    f"{paths[0]} and {path} were trained on different splits, so they cannot be combined."
                )
        self.models = [checkpoint.model(ranks.device) for checkpoint in self.checkpoints]

    def class_names(self, head: str) -> list[str]:
        first = self.checkpoints[0]
        if head == "action":
            return [f"{first.classes['verb'][verb]} {first.classes['noun'][noun]}" for verb, noun, _ in first.actions]
        return first.classes[head]

    def probabilities(
        self, data: sv.Dataset, *, clips: int | None, crops: int | None, batch_size: int | None = None, **loading: Any
    ) -> dict[str, Tensor]:
        """Each reported head's (videos, classes): the mean over checkpoints of the mean over views."""
        ranks = self._ranks
        batch_size = batch_size or (32 if ranks.device.type == "cuda" else 8)

        found = []
        for model, saved in zip(self.models, self.checkpoints, strict=True):
            view = saved.recipe.views(clips, crops)
            videos = max(batch_size // (view.clips * view.crops), 1)
            with saved.recipe.loader(data, view, batch_size=videos, **ranks.placement, **loading) as loader:
                batches = tqdm(loader, unit=" batches", leave=False, disable=None if ranks.is_first else True)
                found.append(probabilities.probabilities(model, batches, len(data), ranks, at_once=batch_size))
        return {head: torch.stack([one[head] for one in found]).mean(0) for head in self.models[0].reported}
