"""The parameters and the coarse-to-fine schedule of TV-L1, for both devices."""

from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from streamvid._kernels.threads import in_chunks
from streamvid.errors import require_above_zero, require_positive, require_type
from streamvid.ops import checks, dispatch
from streamvid.ops.flow import cpu, cuda

_COARSEST_SIDE = 8
# Pixels in flight. On the CPU a chunk's pyramids stay in cache; on CUDA the working memory stays under 1 GB.
_CPU_CHUNK = 1 << 17
_CUDA_CHUNK = 1 << 23


@dataclass(frozen=True)
class TVL1:
    """Settings of TV-L1, for intensities of 0..255. `tau`, `lambda_` and `theta` default to OpenCV's values."""

    warps: int = 3
    iterations: int = 20
    tau: float = 0.25
    lambda_: float = 0.15
    theta: float = 0.3

    def __post_init__(self) -> None:
        require_positive(warps=self.warps, iterations=self.iterations)
        require_above_zero(0.25, tau=self.tau)
        require_above_zero(lambda_=self.lambda_, theta=self.theta)


def _solve(kernels: ModuleType, first: Tensor, second: Tensor, settings: TVL1) -> Tensor:
    pyramid = [kernels.grey_pairs(first, second)]
    while min(size := [(side + 1) // 2 for side in pyramid[-1].shape[2:]]) >= _COARSEST_SIDE:
        pyramid.append(kernels.resize(pyramid[-1], *size, 1.0, 1.0))
    steps = (settings.lambda_ * settings.theta, settings.theta, settings.tau / settings.theta)
    flow = torch.zeros_like(pyramid[-1])
    for pairs in reversed(pyramid):
        height, width = pairs.shape[2:]
        if flow.shape != pairs.shape:
            flow = kernels.resize(flow, height, width, width / flow.shape[3], height / flow.shape[2])
        flow = kernels.refine(pairs, flow, settings.warps, settings.iterations, *steps)
    return flow


@dispatch.kernel_op
def tvl1(first: Tensor, second: Tensor, *, settings: TVL1 = TVL1()) -> Tensor:
    """Optical flow between uint8 frames (N, 1 or 3, H, W), as float32 (N, 2, H, W).

    The channels are x then y, in pixels: what is at p in `first` is at p + flow(p) in `second`.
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
        flow[part] = _solve(cuda if on_cuda else cpu, first[part].contiguous(), second[part].contiguous(), settings)

    chunk = (_CUDA_CHUNK if on_cuda else _CPU_CHUNK) // (height * width)
    in_chunks(solve, count, chunk, threaded=not on_cuda)
    return flow
