"""What a loader does to frames: augmentations for `transforms=`, and derived tensors for `outputs=`."""

from streamvid.outputs import RGB, EgoChunks, Flow, FlowGuided, Frames, Output, RankPool, Scene
from streamvid.outputs.context import Context
from streamvid.sampling import View
from streamvid.transforms.colour import Normalize
from streamvid.transforms.geometry import (
    FIVE_PLACES,
    CenterCrop,
    CornerCrop,
    FixedCrop,
    Geometric,
    RandomCrop,
    RandomFlip,
)

__all__ = [
    "FIVE_PLACES",
    "RGB",
    "CenterCrop",
    "Context",
    "CornerCrop",
    "EgoChunks",
    "FixedCrop",
    "Flow",
    "FlowGuided",
    "Frames",
    "Geometric",
    "Normalize",
    "Output",
    "RandomCrop",
    "RandomFlip",
    "RankPool",
    "Scene",
    "View",
]
