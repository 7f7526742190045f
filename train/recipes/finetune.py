"""The recipe for one's own videos: a pretrained image backbone, with flow beside it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamvid as sv
from streamvid import transforms as T
from train.models.backbone import Backbone
from train.models.classifier import Classifier
from train.models.finetuned import Finetuned
from train.recipes.base import Classes, Recipe, TestView, label_sizes

_STREAMS = ("rgb", "rgb+flow")


@dataclass(frozen=True, kw_only=True)
class Finetune(Recipe):
    name = "finetune"
    backbone: str
    frames: int
    frozen: bool  # Whether only the head learns.
    streams: str = "rgb+flow"
    size: int = 0  # The side of the square that whole frames are scaled to. 0: what suits the backbone.
    layout: str = ""  # The backbone's, once it has been found.

    def __post_init__(self) -> None:
        if self.streams not in _STREAMS:
            raise sv.InputError(f"The finetune recipe takes --streams {' or '.join(_STREAMS)}, not {self.streams}.")

    def _around(self, backbone: Backbone, classes: Classes, actions: Sequence[Sequence[int]]) -> Classifier:
        sizes = label_sizes(self, classes, actions)
        return Finetuned(backbone, sizes, actions, frozen=self.frozen, flow="flow" in self.streams)

    def model(self, classes: Classes, actions: Sequence[Sequence[int]]) -> Classifier:
        return self._around(Backbone(self.layout), classes, actions)

    def pretrained(self, weights: Path | None) -> tuple["Finetune", Backbone]:
        """The backbone with its weights, and this recipe as it has to be for that backbone."""
        backbone = Backbone.pretrained(self.backbone, weights=weights, size=self.size)
        return dataclasses.replace(self, layout=backbone.layout, size=backbone.size, crop=backbone.size), backbone

    def begin(
        self, classes: Classes, actions: Sequence[Sequence[int]], weights: Path | None
    ) -> tuple[Recipe, Classifier]:
        recipe, backbone = self.pretrained(weights)
        return recipe, recipe._around(backbone, classes, actions)

    @property
    def pretrained_on(self) -> str:
        return "images"

    def pipeline(self, view: TestView | None) -> dict[str, Any]:
        # No flip, since left and right may be what tells the classes apart. No test crop, since the action may be
        # at the frame's edge.
        if view and view.crops > 1:
            raise sv.InputError("The finetune recipe looks at whole frames. Leave --crops out.")
        flow = {"flow": T.Flow(gap=2)} if "flow" in self.streams else {}
        return {
            "sampler": sv.Segments(self.frames),
            "size": (self.size, self.size),
            "transforms": [] if view else [T.RandomResizedCrop(self.size, scale=(0.5, 1.0))],
            "outputs": {"rgb": T.RGB(), **flow},
        }


PRESETS = {
    # Chosen by cross-validation over UCF101's training groups.
    "small": Finetune(
        preset="small", backbone="convnext_tiny.in12k_ft_in1k", frames=4, frozen=True, epochs=10, batch_size=32,
        optimizer="sgd", lr=0.05, weight_decay=1e-3, test_clips=1, test_crops=1,
    ),
    "full": Finetune(
        preset="full", backbone="convnext_base.fb_in22k_ft_in1k", frames=8, frozen=False, epochs=20, batch_size=16,
        optimizer="adamw", lr=1e-3, weight_decay=0.05, test_clips=2, test_crops=1,
    ),
}  # fmt: skip
