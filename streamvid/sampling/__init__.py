"""Which samples, frames and pixels a step takes. Everything here is a pure function of its seed."""

from streamvid.sampling.plan import Plan, Step
from streamvid.sampling.samplers import Bursts, Choice, Clip, EveryFrame, Layout, Sampler, Segments
from streamvid.sampling.seeding import generator
from streamvid.sampling.view import Size, View, canvas_of, checked_size, sides_of

__all__ = [
    "Bursts",
    "Choice",
    "Clip",
    "EveryFrame",
    "Layout",
    "Plan",
    "Sampler",
    "Segments",
    "Size",
    "Step",
    "View",
    "canvas_of",
    "checked_size",
    "generator",
    "sides_of",
]
