"""The tensors that a batch holds, derived from its augmented frames. `streamvid.transforms` exports them."""

from streamvid.outputs.chunks import EgoChunks
from streamvid.outputs.pictures import RGB, Flow, FlowGuided, RankPool
from streamvid.outputs.scene import Frames, Output, Scene

__all__ = ["RGB", "EgoChunks", "Flow", "FlowGuided", "Frames", "Output", "RankPool", "Scene"]
