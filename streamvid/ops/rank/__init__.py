"""Rank pooling."""

from streamvid.ops.rank.driver import check_settings, dynamic_images, rank_pool

__all__ = ["check_settings", "dynamic_images", "rank_pool"]
