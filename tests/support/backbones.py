"""Tiny timm backbones with random weights, saved as the hub would serve them."""

import json

import timm
import torch
from safetensors.torch import save_file

VIT = "vit_tiny_patch16_224"
VIT_ARGUMENTS = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
MEAN, STD = (0.3, 0.5, 0.6), (0.2, 0.3, 0.4)


def write_folder(folder):
    """A transformer with an architecture and a normalisation of its own. Returns the network."""
    torch.manual_seed(0)
    network = timm.create_model(VIT, num_classes=0, **VIT_ARGUMENTS).eval()
    for name, parameter in network.named_parameters():
        if "attn" in name and parameter.ndim == 2:
            torch.nn.init.xavier_normal_(parameter)  # As timm starts it, the class token hardly sees the picture.
    config = {"input_size": [3, 32, 32], "fixed_input_size": True, "mean": MEAN, "std": STD, "classifier": "head"}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({"architecture": VIT, "num_classes": 0, "model_args": VIT_ARGUMENTS, "pretrained_cfg": config})
    )
    save_file(network.state_dict(), folder / "model.safetensors")
    return network


def write_resnet(path):
    """The weights of timm's `test_resnet`, which has batch norm, with a classifier of five classes."""
    torch.manual_seed(0)
    weights = timm.create_model("test_resnet", num_classes=5, zero_init_last=False).state_dict()
    save_file(weights, path)
    return weights
