"""The ego-motion paper's recipe."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from train.models.chunks import ChunkFusion
from train.models.classifier import Classifier
from train.recipes.base import Classes, Recipe, TestView, label_sizes


@functools.cache
def _extractor(features: str) -> str | ops.D2Net:
    if features in ops.FEATURE_NAMES:
        return features
    if not Path(features).is_file():
        raise sv.InputError(f"--features must be {', '.join(ops.FEATURE_NAMES)} or a file, not {features!r}.")
    return ops.D2Net(features)


@dataclass(frozen=True, kw_only=True)
class Chunks(Recipe):
    name = "chunks"
    chunks: int = 4
    length: int = 6
    bursts: int = 8  # Decoded from each action, for the chunks to choose from. 0: every frame, as in the paper.
    features: str = "blobs"  # A name, or the path of D2-Net's weights.
    baseline: bool = False  # One clip of chunks * length frames, with no compensation.

    def __post_init__(self) -> None:
        if 0 < self.bursts < self.chunks:
            raise sv.InputError(f"--bursts must be 0 or at least {self.chunks}, not {self.bursts}.")

    def model(self, classes: Classes, actions: Sequence[Sequence[int]]) -> Classifier:
        return ChunkFusion(1 if self.baseline else self.chunks, label_sizes(self, classes, actions), actions)

    @property
    def pretrained_on(self) -> str:
        learned = self.features == "d2net" or self.features not in ops.FEATURE_NAMES
        return "images" if learned and not self.baseline else ""

    def pipeline(self, view: TestView | None) -> dict[str, Any]:
        transforms = [view.crop(self.crop)] if view else [T.RandomCrop(self.crop), T.RandomFlip()]
        if self.baseline:
            return {
                "sampler": sv.Clip(self.chunks * self.length),
                "transforms": transforms,
                "outputs": {"clips": T.RGB()},
            }
        return {
            "sampler": sv.Bursts(self.bursts, self.length) if self.bursts else sv.EveryFrame(),
            "transforms": transforms,
            "outputs": {"clips": T.EgoChunks(self.chunks, self.length, features=_extractor(self.features))},
        }


PRESETS = {
    # The paper divides the rate by ten every 200 epochs, and does not say how many it ran.
    "paper": Chunks(
        preset="paper", epochs=600, batch_size=32, optimizer="sgd", lr=0.1, weight_decay=1e-4, schedule="step",
        size=256, crop=224, test_clips=5,
    ),
    "small": Chunks(
        preset="small", epochs=60, batch_size=16, optimizer="adamw", lr=3e-3, weight_decay=0.05, schedule="cosine",
        size=80, crop=64, test_clips=5,
    ),
}  # fmt: skip
