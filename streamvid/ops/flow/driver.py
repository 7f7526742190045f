"""The parameters and the coarse-to-fine schedule of TV-L1, for both devices."""

from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from streamvid._kernels.threads import in_chunks
from streamvid.errors import require_above_zero, require_positive, require_type
from streamvid.ops import checks, dispatch
from streamvid.ops.flow import cpu, cuda
from streamvid.ops.flow.rules import Calm, Choice, Level, Search

_COARSEST_SIDE = 8
# From the full size down: extra warps, and the factors of the iterations and of lambda. Each level costs a quarter of
# the one before. The deep ones must carry motion across plain regions, so they are stiffer.
_SCHEDULE = (0, 1, 1.0), (0, 2, 1.0), (1, 2, 0.6), (4, 2, 0.6)
_SEARCHED_SHARE, _SEARCHED_PIXELS = 0.35, 16
# A level with a lesser short side is coarse. There a pair's gain and offset are fitted, and flat regions are calmed.
_FINE_SIDE = 64
# Local means go too, and with them shadows, vignettes and tone curves. Only coarse levels deeper than this keep them,
# since there shading is all that shows large motion. But it may be the light's, so a brief rival solves without
# them, from no shift, and wins if it matches the details better.
_FILTERED_DEPTH = 2
_RIVAL_WARPS, _CHOICE = 2, Choice(share=0.9, floor=0.01)
_RADIUS = 3
_OUTLIER = 6.0  # Grey levels.
_FLAT = 0.5  # Likewise.
# Pixels in flight. On the CPU a chunk's pyramids stay in cache; on CUDA the working memory stays under 1 GB.
_CPU_CHUNK = 1 << 17
_CUDA_CHUNK = 1 << 23


@dataclass(frozen=True)
class TVL1:
    """Settings of TV-L1, for intensities of 0..255.

    Args:
        warps: How often the second frame is warped at full size. Coarser levels get up to 4 warps more.
        iterations: Of the solver, after each warp at full size. Coarser levels get twice as many.
        tau: The dual step, at most 0.25.
        lambda_: The weight of the pictures against smoothness. Less gives smoother flow.
        theta: The primal step.

    Example:
        >>> careful = T.Flow(method=ops.TVL1(warps=3, iterations=30))
    """

    warps: int = 1
    iterations: int = 18
    tau: float = 0.25
    lambda_: float = 0.5
    theta: float = 0.3

    def __post_init__(self) -> None:
        require_positive(warps=self.warps, iterations=self.iterations)
        require_above_zero(0.25, tau=self.tau)
        require_above_zero(lambda_=self.lambda_, theta=self.theta)


def _solve(kernels: ModuleType, first: Tensor, second: Tensor, out: Tensor, settings: TVL1) -> None:
    pyramid = [kernels.grey_pairs(first, second)]
    while (min(pyramid[-1].shape[2:]) + 1) // 2 >= _COARSEST_SIDE:
        pyramid.append(kernels.halve(pyramid[-1]))
    down, right = (min(int(side * _SEARCHED_SHARE), _SEARCHED_PIXELS) for side in pyramid[-1].shape[2:])
    flow, exposure = kernels.start(pyramid[-1], Search(right, down, slack=0.02, penalty=2.0, floor=0.5))
    for depth, pairs in reversed(list(enumerate(pyramid))):
        coarsest, coarse = pairs is pyramid[-1], min(pairs.shape[2:]) < _FINE_SIDE
        if not coarsest:
            flow = kernels.double(flow, *pairs.shape[2:], None if depth else out)
        extra_warps, times, weight = _SCHEDULE[-1 if coarsest else min(depth, len(_SCHEDULE) - 1)]
        work = int(settings.warps + extra_warps), int(settings.iterations * times)
        steps = float(weight * settings.lambda_ * settings.theta), float(settings.theta), float(settings.tau)
        lighting = _OUTLIER if coarse else 0.0, 0 if coarse and depth > _FILTERED_DEPTH else _RADIUS
        level = Level(*work, *lighting, *steps)
        rival = None if level.radius else flow * (0.0 if coarsest else 1.0)  # A copy, on either device.
        flow = kernels.refine(pairs, flow, exposure, level)
        if rival is not None:
            brief = Level(_RIVAL_WARPS, int(settings.iterations), 0.0, _RADIUS, *steps)
            kernels.choose(pairs, flow, exposure, kernels.refine(pairs, rival, exposure, brief), _CHOICE)
        if coarse and depth:
            kernels.calm(pairs, flow, exposure, Calm(_FLAT, evidence=0.2, speed=0.03 * min(pairs.shape[2:])))
    kernels.finish(flow, out)


@dispatch.kernel_op
def tvl1(first: Tensor, second: Tensor, *, settings: TVL1 = TVL1()) -> Tensor:
    """Optical flow between uint8 frames (N, 1 or 3, H, W), as float32 (N, 2, H, W).

    The channels are x then y, in pixels: what is at p in `first` is at p + flow(p) in `second`. A change of
    light is not taken for motion where the picture has detail, and the view may shift by a third of the frame. Wide
    regions that are flat in both frames have no flow, and neither has a cut to a blank frame.

    Raises:
        InputError: If the frames are not uint8, or differ in shape or device.

    Example:
        >>> clip = sv.Dataset("shards")[0].read([0, 1, 2])
        >>> ops.tvl1(clip[:-1], clip[1:]).shape  # From each frame to the next.
        torch.Size([2, 2, 48, 64])
    """
    checks.check_frame_pairs(first, second)
    require_type(TVL1, "a TVL1", settings=settings)
    count, _, height, width = first.shape
    if width == 1:  # The kernels read pairs of columns.
        wide = [frames.expand(-1, -1, -1, 2) for frames in (first, second)]
        return tvl1(*wide, settings=settings)[..., :1].contiguous()
    flow = first.new_empty((count, 2, height, width), dtype=torch.float32)
    on_cuda = dispatch.uses_cuda(first)

    def solve(part: slice) -> None:
        _solve(cuda if on_cuda else cpu, first[part].contiguous(), second[part].contiguous(), flow[part], settings)

    chunk = (_CUDA_CHUNK if on_cuda else _CPU_CHUNK) // (height * width)
    in_chunks(solve, count, chunk, threaded=not on_cuda)
    return flow
