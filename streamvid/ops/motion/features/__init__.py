"""Keypoints and descriptors."""

from streamvid.ops.motion.features.d2net import D2Net
from streamvid.ops.motion.features.driver import NAMES, Extractor, check_extractor, detect_features, suits_threads
from streamvid.ops.motion.features.found import Features

__all__ = ["NAMES", "D2Net", "Extractor", "Features", "check_extractor", "detect_features", "suits_threads"]
