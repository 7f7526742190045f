"""Batched operations on plain tensors, for the CPU and CUDA."""

from streamvid.ops.clustering import Clusters, kmeans
from streamvid.ops.colours import flow_colours
from streamvid.ops.flow import TVL1, optical_flow, tvl1
from streamvid.ops.motion.features import NAMES as FEATURE_NAMES
from streamvid.ops.motion.features import D2Net, Features, detect_features
from streamvid.ops.motion.homography import (
    Homographies,
    camera_path,
    estimate_homographies,
    fit_homographies,
    homographies_between,
)
from streamvid.ops.motion.matching import Matches, match_features
from streamvid.ops.rank import dynamic_images, rank_pool
from streamvid.ops.warping import warp, warp_with_mask

__all__ = [
    "FEATURE_NAMES",
    "TVL1",
    "Clusters",
    "D2Net",
    "Features",
    "Homographies",
    "Matches",
    "camera_path",
    "detect_features",
    "dynamic_images",
    "estimate_homographies",
    "fit_homographies",
    "flow_colours",
    "homographies_between",
    "kmeans",
    "match_features",
    "optical_flow",
    "rank_pool",
    "tvl1",
    "warp",
    "warp_with_mask",
]
