"""Finishing on CUDA the colour conversion, scale, crop and flip that a worker has left undone."""

from streamvid.ops.yuv.driver import Planes

__all__ = ["Planes"]
