"""What training and evaluation ask of a model."""

import contextlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor, nn

from streamvid import InputError

NO_TARGET = -1  # The video has no label.
UNSEEN = -2  # Its label is one that the head cannot predict: always wrong, and left out of the loss.


def checked_bytes(frames: Tensor) -> Tensor:
    """Floats would be taken on another scale, so a model refuses them, and so does a program exported from it."""
    if frames.dtype != torch.uint8:
        raise InputError(
            f"The model takes frames as uint8 from 0 to 255, not {frames.dtype}, and scales them itself. "
            "For floats from 0 to 1, pass (frames * 255).round().byte()."
        )
    if torch.compiler.is_exporting():
        torch.ops.aten._assert_tensor_metadata(frames, dtype=torch.uint8)
    return frames


def network_input(clips: Tensor) -> Tensor:
    """From a loader's (B, T, C, H, W) to float (B, C, T, H, W), channels last. Bytes become -1..1."""
    values = clips.transpose(1, 2).to(torch.float32, memory_format=torch.channels_last_3d)
    return values.div_(127.5).sub_(1) if clips.dtype == torch.uint8 else values


class Classifier(nn.Module):
    """`forward` maps a batch's outputs to float32 log-probabilities, (B, classes) for each head, by name."""

    loss_weights: Mapping[str, float] = MappingProxyType({"class": 1.0})  # By head.
    reported: tuple[str, ...] = ("class",)  # The heads that are predictions. The last gives the headline accuracy.
    frozen = False  # Whether `features` never changes, and `forward` also takes it as the output "features".

    def placed(self, device: torch.device) -> Self:
        """On `device`, with channels last like `network_input`."""
        for module in self.to(device).modules():
            if isinstance(module, nn.Conv3d):
                module.to(memory_format=torch.channels_last_3d)
        return self

    def last_layers(self) -> tuple[str, ...]:
        """How the names of the weights that depend on the classes start."""
        return tuple(f"{name}." for name, module in self.named_modules() if module in self._last_layers())

    def _last_layers(self) -> list[nn.Module]:
        linear: list[nn.Module] = [module for module in self.modules() if isinstance(module, nn.Linear)]
        return linear[-1:]

    def for_export(self) -> Self:
        """The same network, in a form that torch.export takes."""
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser. A group's `lr_scale` multiplies its rate."""
        return [{"params": list(self.parameters())}]

    def features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """(B, D): what the last layers read, side by side."""
        read: dict[int, Tensor] = {}
        with contextlib.ExitStack() as hooks:
            for layer in self._last_layers():
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, args: read.update({id(args[0]): args[0]}))
                )
            self(inputs)
        return torch.cat([values.flatten(1) for values in read.values()], 1)

    def targets(self, labels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each head's right answers."""
        return dict.fromkeys(self.loss_weights, labels["class"])

    def losses(self, scores: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> Tensor:
        """Each sample's weighted sum of negative log-likelihoods."""
        terms = [
            weight
            * nn.functional.nll_loss(scores[head], targets[head].clamp_min(-1), ignore_index=-1, reduction="none")
            for head, weight in self.loss_weights.items()
        ]
        return torch.stack(terms).sum(0)
