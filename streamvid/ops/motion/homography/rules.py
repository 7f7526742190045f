"""RANSAC's parameters, as its kernels take them."""

from typing import NamedTuple

import numpy as np

# Four matches for each sample, as shares of the valid matches. As in PROSAC, early samples keep to the best
# matches. The table is fixed, so a result depends on nothing but its own frames.
SAMPLES = np.random.RandomState(0).random_sample((384, 4)) * np.linspace(0.08, 1, 384)[:, None]


class Rules(NamedTuple):
    """Coordinates are centred and divided by `unit`, which conditions the equations. Distances are on that scale."""

    centre_x: float
    centre_y: float
    unit: float
    half_width: float
    half_height: float
    # A sample is scored at both, so that it neither splits a plane nor merges two motions.
    tight: float
    loose: float
    inlier: float
    reach: float  # A match that lies further off has no weight in the refinement.
    # The scale of the refinement's weights follows the residuals, so that sharp frames are fitted tightly.
    least_noise: float
    first_noise: float
    greatest_noise: float
    tilt: float = 0.12  # The prior spread of the perspective terms, which tames a fit to a few matches in one corner.
    refinements: float = 7.0
    least_inliers: float = 10.0
    least_share: float = 0.08
    # Of the frame's local size, anywhere in it. Beyond these, a fit is taken for wild.
    greatest_stretch: float = 4.0
    least_stretch: float = 0.125

    @classmethod
    def for_frames(cls, height: int, width: int) -> "Rules":
        unit = max(height, width) / 2
        pixel = max(min(height, width) / 256, 0.5) / unit  # Of a frame with a short side of 256.
        return cls(
            centre_x=(width - 1) / 2,
            centre_y=(height - 1) / 2,
            unit=unit,
            half_width=width / 2 / unit,
            half_height=height / 2 / unit,
            tight=2 * pixel,
            loose=8 * pixel,
            inlier=4 * pixel,
            reach=12 * pixel,
            least_noise=0.15 * pixel,
            first_noise=pixel,
            greatest_noise=5 * pixel,
        )
