"""From levels to a model's floats."""

from streamvid.ops.normalizing.driver import normalize

__all__ = ["normalize"]
