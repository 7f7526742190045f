"""Matching descriptors."""

from streamvid.ops.motion.matching.driver import Matches, match_features

__all__ = ["Matches", "match_features"]
