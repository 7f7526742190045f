"""Optical flow."""

from streamvid.ops.flow.driver import TVL1, tvl1
from streamvid.ops.flow.methods import Method, check_method, optical_flow

__all__ = ["TVL1", "Method", "check_method", "optical_flow", "tvl1"]
