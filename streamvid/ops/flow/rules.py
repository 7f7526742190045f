"""What the driver tells the kernels of both devices."""

from typing import NamedTuple


class Search(NamedTuple):
    """How to choose the one whole-pixel shift that the coarsest level starts from.

    A shift costs (1 + slack - correlation) * (1 + penalty * length), over the overlap and with its length in sides
    of the frame. `floor` is added to both variances, so that flat pictures do not correlate. For no shift it is added
    to the covariance too, so that equal pictures always stay in place.
    """

    right: int  # The furthest shifts tried, either way.
    down: int
    slack: float
    penalty: float
    floor: float


class Calm(NamedTuple):
    """How flat regions of a coarse level lose their flow, which smoothness would take from whatever moves nearby.

    A pixel's evidence is (gradient ** 2 + change ** 2) / flat ** 2, up to 1, and its flow is multiplied by that.
    The exception is a view that moves as a whole, and takes its flat regions along. A pair counts as one by two
    ramps from 0 to 1, which are multiplied: of its mean evidence, and of the mean |u| + |v| under that evidence.
    """

    flat: float  # Grey levels.
    evidence: float  # Where the first ramp starts. Each ends at twice its start.
    speed: float  # Pixels.


class Choice(NamedTuple):
    """When a pair's flow gives way to a rival: if the rival's roughness plus `floor` is under `share` of its own.

    Roughness is the mean of the residual's absolute steps to the right and down, where all three pixels stay in the
    frame. Soft shading adds little to it.
    """

    share: float
    floor: float  # Grey levels.


class Level(NamedTuple):
    """The work on one level of the pyramid.

    The residual is gain2 * second(p + flow) - gain1 * first(p) - offset. Those three numbers are a pair's exposure.
    A fit gives both pictures the same weighted mean, and the lesser of their weighted deviations.
    """

    warps: int
    iterations: int
    outlier: float  # Each warp fits the exposure anew, and a residual of this size has half the weight. 0 fits nothing.
    radius: int  # Both pictures lose their means over a box of this radius, up to 7. 0 keeps them.
    reach: float  # lambda * theta
    theta: float
    tau: float
