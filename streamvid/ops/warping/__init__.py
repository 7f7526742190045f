"""Perspective warps."""

from streamvid.ops.warping.driver import warp, warp_with_mask

__all__ = ["warp", "warp_with_mask"]
