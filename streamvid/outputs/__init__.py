"""The tensors that a batch holds, derived from its augmented frames. `streamvid.transforms` exports them."""

from streamvid.outputs.chunks import EgoChunks
from streamvid.outputs.pictures import RGB, Flow, FlowGuided, RankPool
from streamvid.outputs.scene import Frames, Output, Scene
from streamvid.outputs.sound import Audio

__all__ = ["RGB", "Audio", "EgoChunks", "Flow", "FlowGuided", "Frames", "Output", "RankPool", "Scene"]
