"""Batched operations on plain tensors, for the CPU and CUDA. They do no I/O."""

from streamvid.ops.flow import TVL1, optical_flow, tvl1
from streamvid.ops.rank import dynamic_images, rank_pool

__all__ = ["TVL1", "dynamic_images", "optical_flow", "rank_pool", "tvl1"]
