"""Changes of colour, sharpness and position, in an order that each clip chooses."""

from streamvid.ops.adjusting.driver import adjust
from streamvid.ops.adjusting.steps import Kind, Step

__all__ = ["Kind", "Step", "adjust"]
