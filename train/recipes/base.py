"""What every recipe has: its optimiser, its schedule, and the way it is tested."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch

import streamvid as sv
from streamvid import transforms as T
from train.models.classifier import Classifier

Classes = Mapping[str, Sequence[str]]
_PATIENCE = 10
_STEP_EPOCHS = 200


@dataclass(frozen=True)
class TestView:
    """How each video is looked at in a test: at so many places in time, in its centre or also its four corners."""

    clips: int = 1
    crops: int = 1

    def __post_init__(self) -> None:
        if self.crops not in (1, 5) or not isinstance(self.clips, int) or self.clips < 1:
            raise sv.InputError(f"clips must be at least 1 and crops 1 or 5, not {self.clips!r} and {self.crops!r}.")

    def crop(self, side: int) -> T.CenterCrop | T.FiveCrop:
        return T.CenterCrop(side) if self.crops == 1 else T.FiveCrop(side)


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """All that decides a run's model and training. A checkpoint stores the fields, so they must be plain values.

    To write one, subclass this as a frozen, keyword-only dataclass, set `name`, and define `model` and `pipeline`.
    """

    name: ClassVar[str]
    preset: str = "default"
    epochs: int = 10
    batch_size: int = 16  # Over all ranks.
    optimizer: str = "adamw"  # Or "sgd".
    lr: float = 1e-3
    weight_decay: float = 0.05
    schedule: str = "cosine"  # Or "plateau" or "step".
    size: int = 128  # The short side that frames are scaled to.
    crop: int = 112
    test_clips: int = 2
    test_crops: int = 5
    seed: int = 0

    @abstractmethod
    def model(self, classes: Classes, actions: Sequence[Sequence[int]]) -> Classifier:
        """`actions` are the (verb, noun, count) triples of the training split."""

    @abstractmethod
    def pipeline(self, view: TestView | None) -> dict[str, Any]:
        """A loader's sampler, transforms and outputs: for testing or, with no view, for training."""

    def begin(
        self, classes: Classes, actions: Sequence[Sequence[int]], weights: Path | None
    ) -> tuple["Recipe", Classifier]:
        """The model that a new run starts with, and the recipe to store, from which `model` builds it again."""
        if weights is not None:
            raise sv.InputError(f"--weights does not apply to the {self.name} recipe. For a checkpoint, pass --init.")
        return self, self.model(classes, actions)

    @property
    def pretrained_on(self) -> str:
        """What the weights that a new run uses have already seen: "images", or "" for nothing."""
        return ""

    def loader(self, data: sv.Dataset, view: TestView | None, **options: Any) -> sv.Loader:
        pipeline: dict[str, Any] = {"size": self.size} | self.pipeline(view)
        if view and data.rows.weights is not None:  # Weights are for training. A test looks at every row once.
            data = data.with_rows(replace(data.rows, weights=None, size=None), data.split)
        if view and view.clips > 1:
            pipeline["sampler"] = copy.copy(pipeline["sampler"])
            object.__setattr__(pipeline["sampler"], "views", view.clips)  # Ours are frozen.
        return sv.Loader(data, shuffle=view is None, seed=self.seed, **pipeline, **options)

    def views(self, clips: int | None = None, crops: int | None = None) -> TestView:
        return TestView(self.test_clips if clips is None else clips, self.test_crops if crops is None else crops)

    def make_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        if self.optimizer == "adamw":
            return torch.optim.AdamW(groups, self.lr, weight_decay=self.weight_decay, fused=True)
        # Only a fused step can be skipped after a float16 overflow without the host waiting to learn of it.
        fused = groups[0]["params"][0].is_cuda
        return torch.optim.SGD(groups, self.lr, momentum=0.9, weight_decay=self.weight_decay, fused=fused)

    def rate(self, epoch: float, losses: Sequence[float]) -> float:
        """The learning rate at a fractional epoch, given the finished epochs' validation losses."""
        if self.schedule == "cosine":
            progress = epoch / self.epochs
            return self.lr * min(0.1 + progress / 0.05, 1) * (1 + math.cos(math.pi * progress)) / 2
        if self.schedule == "step":
            return self.lr * 0.1 ** (epoch // _STEP_EPOCHS)
        rate, best, waited = self.lr, math.inf, 0
        for loss in losses:
            best, waited = (loss, 0) if loss < best else (best, waited + 1)
            if waited == _PATIENCE:
                rate, waited = rate / 10, 0
        return rate


def label_sizes(recipe: Recipe, classes: Classes, actions: Sequence[Sequence[int]]) -> dict[str, int]:
    """The number of classes of each label to learn: verbs and nouns if there are actions, and otherwise `class`."""
    labels = ["verb", "noun"] if actions else ["class"]
    if not set(labels) <= classes.keys():
        raise sv.InputError(f"The {recipe.name} recipe needs the label class, or the labels verb and noun.")
    return {label: len(classes[label]) for label in labels}
