"""What a loader does to frames: augmentations for `transforms=`, and derived tensors for `outputs=`."""

from streamvid.transforms.colour import Normalize
from streamvid.transforms.context import Context
from streamvid.transforms.ego import EgoChunks
from streamvid.transforms.geometry import FIVE_PLACES, CenterCrop, CornerCrop, FixedCrop, RandomCrop, RandomFlip
from streamvid.transforms.outputs import RGB, Flow, FlowGuided, RankPool
from streamvid.transforms.scene import Output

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
    "Normalize",
    "Output",
    "RandomCrop",
    "RandomFlip",
    "RankPool",
]
