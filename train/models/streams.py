"""One backbone for each input stream, fused by adding logits."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from train.models.classifier import Classifier, checked_bytes, network_input


class Streams(Classifier):
    """The streams train jointly. Each also has a loss of its own, so that the stronger cannot idle the other."""

    reported = ("class",)

    def __init__(self, backbones: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.backbones = nn.ModuleDict(backbones)
        heads = ["class", *backbones] if len(backbones) > 1 else ["class"]
        self.loss_weights = dict.fromkeys(heads, 1 / len(heads))

    def _last_layers(self) -> list[nn.Module]:
        return [[part for part in net.modules() if isinstance(part, nn.Linear)][-1] for net in self.backbones.values()]

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if "rgb" in self.backbones:
            checked_bytes(inputs["rgb"])
        logits = {name: backbone(network_input(inputs[name])).float() for name, backbone in self.backbones.items()}
        logits["class"] = torch.stack(list(logits.values())).sum(0)
        return {head: logits[head].log_softmax(1) for head in self.loss_weights}
