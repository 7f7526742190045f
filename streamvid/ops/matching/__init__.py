"""Matching descriptors."""

from streamvid.ops.matching.driver import Matches, match_features

__all__ = ["Matches", "match_features"]
