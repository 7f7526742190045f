"""timm's image backbones: finding one, loading its weights, and building it again with no network."""

import contextlib
import json
import logging
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from streamvid import InputError, StreamvidError
from train.models.classifier import checked_bytes

_LARGEST_OWN_SIZE = 256  # Backbones that were trained on larger pictures run at the usual size, for speed.
_USUAL_SIZE = 224


@contextlib.contextmanager
def _explained(message: str) -> Iterator[None]:
    """Turn whatever timm or the hub's client raises, and their log of retries, into one message."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    except StreamvidError:
        raise
    except Exception as error:
        cause = textwrap.shorten(re.split(r"\n|\. ", str(error).strip())[0], 200).rstrip(".:") or type(error).__name__
        raise InputError(message.replace("{cause}", cause)) from None
    finally:
        logging.disable(before)


def _source(name: str) -> str:
    """What timm calls this backbone."""
    import timm

    if Path(name, "config.json").is_file():
        return f"local-dir:{name}"
    if name.startswith(("hf-hub:", "local-dir:")):
        return name
    if timm.is_model(bare := name.removeprefix("timm/")) and not Path(name).is_file():
        return bare
    if Path(name).is_dir():
        raise InputError(f"The folder {name} has no config.json. Pass --backbone NAME --weights FILE instead.")
    if Path(name).is_file():
        raise InputError(f"A file does not say which network it is for. Pass --backbone NAME --weights {name}.")
    raise InputError(
        f"--backbone {name} is neither one of timm's models, such as resnet50.a1_in1k, nor hf-hub:OWNER/NAME, "
        "nor a folder with config.json."
    )


def _failure(source: str, weights: Path | None) -> str:
    if source.startswith("hf-hub:"):  # Its config.json is downloaded even if there is a file of weights.
        return (
            f"{source} could not be loaded ({{cause}}). With no network, put config.json and model.safetensors from "
            f"https://huggingface.co/{source.removeprefix('hf-hub:')} into a folder, and pass that as --backbone."
        )
    if weights or source.startswith("local-dir:"):
        return f"{source} could not be loaded from {weights or 'its folder'} ({{cause}}). Check that they match."
    return (
        f"The weights of {source} could not be downloaded ({{cause}}). On a machine with a network, fetch "
        f"model.safetensors from https://huggingface.co/timm/{source}, and pass it as --weights FILE. "
        "Or pass a folder that holds it and config.json as --backbone."
    )


class Backbone(nn.Module):
    """Maps uint8 frames (..., 3, size, size) to a vector for each, (..., width).

    `layout` is JSON with timm's `architecture` and its `arguments`, and the input's `size`, `mean` and `std`. It holds
    no path or address. The weights start random.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, layout: str, network: nn.Module | None = None) -> None:
        import timm

        super().__init__()
        facts = json.loads(layout)
        if network is None:
            with _explained(f"timm {timm.__version__} cannot build {facts['architecture']} ({{cause}}). Upgrade it."):
                network = timm.models.model_entrypoint(facts["architecture"])(pretrained=False, **facts["arguments"])
        self.layout, self.size, self.network = layout, facts["size"], network
        for name in "mean", "std":
            self.register_buffer(name, 255 * torch.tensor(facts[name]).view(-1, 1, 1), persistent=False)
        with (
            torch.no_grad(),
            _explained(f"{facts['architecture']} fails at {self.size} pixels ({{cause}}). Set --size."),
        ):
            self.width = self.eval()(torch.zeros(1, 3, self.size, self.size, dtype=torch.uint8)).shape[-1]

    @classmethod
    def pretrained(cls, name: str, *, weights: Path | None = None, size: int | None = None) -> Self:
        """By timm's name, as `hf-hub:OWNER/NAME`, or from a folder with config.json. `weights` replaces a download."""
        import timm

        if weights is not None and not weights.is_file():
            raise InputError(f"--weights {weights} is not a file.")
        source = _source(name)
        with _explained(_failure(source, weights)):
            found = timm.models.resolve_model_input_args(source)
            own = found["pretrained_cfg"]["input_size"][-1]
            size = size or (own if own <= _LARGEST_OWN_SIZE else _USUAL_SIZE)
            arguments = timm.models.resolve_model_input_args(source, {"img_size": size}, num_classes=0)
            architecture, config = arguments.pop("model_name"), arguments.pop("pretrained_cfg")
            arguments.pop("pretrained_model_args", None)
            if weights is not None:
                config |= {"file": str(weights), "source": "", "custom_load": weights.suffix == ".npz"}

            def load() -> Any:
                return timm.create_model(architecture, pretrained=True, pretrained_cfg=config, **arguments)

            network = load()
            if "file" in config:
                # timm leaves random whatever a file lacks, and that differs between two loads.
                pairs = zip(network.named_parameters(), load().parameters(), strict=True)
                if missing := [key for (key, one), other in pairs if not torch.equal(one, other)]:
                    raise ValueError(f"it lacks {len(missing)} of the tensors, such as {missing[0]}")
        facts = {"architecture": architecture, "arguments": arguments, "size": size}
        return cls(json.dumps(facts | {"mean": config["mean"], "std": config["std"]}), network)

    def forward(self, frames: Tensor) -> Tensor:
        pixels = (
            checked_bytes(frames).flatten(0, -4).contiguous(memory_format=torch.channels_last) - self.mean
        ) / self.std
        return self.network(pixels).unflatten(0, frames.shape[:-3])
