"""What a loader does to frames: augmentations for `transforms=`, and derived tensors for `outputs=`."""

from streamvid.outputs import RGB, Audio, EgoChunks, Flow, FlowGuided, Frames, Output, RankPool, Scene
from streamvid.outputs.context import Context
from streamvid.sampling import View
from streamvid.transforms.colour import ColorJitter, GaussianBlur, Normalize, RandomGrayscale
from streamvid.transforms.erasing import RandomErasing
from streamvid.transforms.geometry import (
    FIVE_PLACES,
    CenterCrop,
    CornerCrop,
    FixedCrop,
    Geometric,
    RandomCrop,
    RandomFlip,
)
from streamvid.transforms.randaugment import RandAugment
from streamvid.transforms.resizing import RandomResizedCrop
from streamvid.transforms.views import FiveCrop, Repeat, TenCrop, ThreeCrop

__all__ = [
    "FIVE_PLACES",
    "RGB",
    "Audio",
    "CenterCrop",
    "ColorJitter",
    "Context",
    "CornerCrop",
    "EgoChunks",
    "FiveCrop",
    "FixedCrop",
    "Flow",
    "FlowGuided",
    "Frames",
    "GaussianBlur",
    "Geometric",
    "Normalize",
    "Output",
    "RandAugment",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomResizedCrop",
    "RankPool",
    "Repeat",
    "Scene",
    "TenCrop",
    "ThreeCrop",
    "View",
]
