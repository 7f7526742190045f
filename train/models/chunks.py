"""The ego-motion paper's model: one fast pathway for all chunks, concatenation, and a head for each label."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from train.models.classifier import checked_bytes, network_input
from train.models.heads import LabelHeads
from train.models.slowfast import fast_pathway


class ChunkFusion(LabelHeads):
    """Takes "clips": (B, chunks, T, 3, H, W), or for the baseline's single clip (B, T, 3, H, W)."""

    def __init__(self, chunks: int, classes: Mapping[str, int], actions: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.pathway = fast_pathway()
        self.add_heads(chunks * self.pathway.widths[-1], classes, actions)
        self.heads = nn.ModuleDict(
            dict(zip(self.labels, self._last_layers(), strict=True))
        )  # As checkpoints name them.

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        clips = checked_bytes(inputs["clips"])
        return self.scores(
            self.pathway(network_input(clips.flatten(0, -5))).mean((2, 3, 4)).reshape(clips.shape[0], -1)
        )
