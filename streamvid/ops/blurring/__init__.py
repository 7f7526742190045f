"""Gaussian blur."""

from streamvid.ops.blurring.driver import blur

__all__ = ["blur"]
