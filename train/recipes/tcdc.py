"""The TCDC paper's recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

import streamvid as sv
from streamvid import transforms as T
from train.models.classifier import Classifier
from train.models.resnet import resnet3d
from train.models.slowfast import SlowFast
from train.models.streams import Streams
from train.models.tcdc import C3D
from train.recipes.base import Classes, Recipe, TestView

_BACKBONES = ("tcdc", "c3d", "resnet50", "resnet101", "slowfast")
_CHANNELS = {"rgb": 3, "flow": 2, "rgb+flow": 5, "rank+flow": 5}


@dataclass(frozen=True, kw_only=True)
class TCDC(Recipe):
    name = "tcdc"
    frames: int
    width: int
    hidden: int | None  # The dense layers' size, halved for five channels. None: no dense layers.
    streams: str = "two-stream"
    backbone: str = "tcdc"
    theta: float = 0.7
    operator: str = "paper"
    rank_method: str = "ranksvm"

    def __post_init__(self) -> None:
        if self.backbone not in _BACKBONES:
            raise sv.InputError(
                f"The tcdc recipe takes --backbone {', '.join(_BACKBONES)}, not {self.backbone}. "
                "For timm's models, pass --recipe finetune."
            )

    @property
    def _inputs(self) -> list[str]:
        return ["flow", "rank+flow"] if self.streams == "two-stream" else [self.streams]

    def _backbone(self, channels: int, classes: int) -> nn.Module:
        if self.backbone == "slowfast":
            return SlowFast(channels, classes)
        if self.backbone.startswith("resnet"):
            return resnet3d(self.backbone, channels, classes)
        return C3D(
            (channels, self.frames, self.crop),
            classes,
            theta=0.0 if self.backbone == "c3d" else self.theta,
            form=self.operator,
            width=self.width,
            hidden=self.hidden and self.hidden // (2 if channels == 5 else 1),
        )

    def model(self, classes: Classes, actions: Sequence[Sequence[int]]) -> Classifier:
        if "class" not in classes:
            raise sv.InputError(
                "The tcdc recipe needs videos with one class each. For verbs and nouns use --recipe chunks."
            )
        return Streams({name: self._backbone(_CHANNELS[name], len(classes["class"])) for name in self._inputs})

    def pipeline(self, view: TestView | None) -> dict[str, Any]:
        flow, rank = T.Flow(), T.RankPool(method=self.rank_method)
        outputs = {
            "rgb": T.RGB(),
            "flow": flow,
            "rgb+flow": T.FlowGuided(T.RGB(), flow),
            "rank+flow": T.FlowGuided(rank, flow),
        }
        return {
            "sampler": sv.Segments(self.frames),
            "transforms": [view.crop(self.crop)] if view else [T.CornerCrop(self.crop), T.RandomFlip()],
            "outputs": {name: outputs[name] for name in self._inputs},
        }


PRESETS = {
    # The paper's rate of 0.1 was used with a dampening of 0.9, which makes it 0.01.
    "paper": TCDC(
        preset="paper", epochs=200, batch_size=32, optimizer="sgd", lr=0.01, weight_decay=1e-3, schedule="plateau",
        size=128, crop=112, test_clips=2, frames=16, width=64, hidden=4096,
    ),
    # Chosen on six of UCF101's training groups, after training on the other twelve.
    "small": TCDC(
        preset="small", epochs=300, batch_size=16, optimizer="adamw", lr=5e-4, weight_decay=0.05, schedule="cosine",
        size=56, crop=48, test_clips=2, frames=4, width=12, hidden=None, operator="entry", rank_method="svr",
    ),
}  # fmt: skip
