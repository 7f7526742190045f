"""Homographies between frames."""

from streamvid.ops.motion.homography.driver import camera_path, estimate_homographies, homographies_between
from streamvid.ops.motion.homography.ransac import Homographies, fit_homographies

__all__ = ["Homographies", "camera_path", "estimate_homographies", "fit_homographies", "homographies_between"]
