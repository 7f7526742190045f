"""Cutting and scaling a box of each clip in one launch."""

from streamvid.ops.cropping.driver import resized_crops

__all__ = ["resized_crops"]
