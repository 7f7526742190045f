"""The commands' worker processes."""

from streamvid.shards import worker_pool

__all__ = ["worker_pool"]
