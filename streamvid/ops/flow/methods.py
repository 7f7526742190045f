"""Optical flow by any method: ours, OpenCV's, or a network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from streamvid._kernels.threads import in_threads
from streamvid.errors import InputError
from streamvid.ops import checks, dispatch
from streamvid.ops.flow.driver import TVL1, tvl1

Method = str | TVL1 | nn.Module
_NAMES = ("tvl1", "opencv-tvl1", "opencv-dis")
_NETWORK_PIXELS = 1 << 20  # Per call of a network, to bound its memory.


def check_method(method: Method) -> None:
    if not isinstance(method, TVL1 | nn.Module) and not (isinstance(method, str) and method in _NAMES):
        raise InputError(f"method must be one of {', '.join(_NAMES)}, a TVL1 or a torch module, not {method!r}.")


def _opencv(first: Tensor, second: Tensor, name: str) -> Tensor:
    import cv2

    count, channels, height, width = first.shape
    if min(height, width) < 16:
        raise InputError(f"{name} needs frames of at least 16x16, not {height}x{width}.")
    images = torch.stack([first, second], 1).permute(0, 1, 3, 4, 2).cpu().contiguous().numpy()
    flow = np.empty((count, height, width, 2), np.float32)

    def solve(part: slice) -> None:
        for n in range(count)[part]:
            # A new solver each time: a used one keeps settings that it derived from earlier images.
            dis = name == "opencv-dis"
            solver = (
                cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
                if dis
                else cv2.optflow.createOptFlow_DualTVL1()
            )
            pair = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if channels == 3 else image for image in images[n]]
            flow[n] = solver.calc(*pair, None)

    in_threads(solve, count)
    return torch.from_numpy(flow).permute(0, 3, 1, 2).contiguous().to(first.device)


def _network(first: Tensor, second: Tensor, network: nn.Module) -> Tensor:
    count, _, height, width = first.shape
    network.eval().to(first.device)
    # FlowNet2 needs sides that are multiples of 64, and RAFT sides of at least 128.
    bottom, right = (max(-(-side // 64) * 64, 128) - side for side in (height, width))
    flow = first.new_empty((count, 2, height, width), dtype=torch.float32)
    step = max(1, _NETWORK_PIXELS // ((height + bottom) * (width + right)))
    for start in range(0, count, step):
        pair = [frames[start : start + step].expand(-1, 3, -1, -1) / 127.5 - 1 for frames in (first, second)]
        padded = [F.pad(frames, (0, right, 0, bottom), mode="replicate") for frames in pair]
        result = network(*padded)
        result = result[-1] if isinstance(result, list | tuple) else result
        if result.shape != (expected := (len(padded[0]), 2, *padded[0].shape[2:])):
            raise InputError(f"The flow network must return the shape {expected}, not {tuple(result.shape)}.")
        flow[start : start + step] = result[..., :height, :width]
    return flow


@dispatch.op
def optical_flow(first: Tensor, second: Tensor, method: Method = "tvl1") -> Tensor:
    """Like `tvl1`, by a choice of method.

    - "tvl1", or a `TVL1` with other settings: ours.
    - "opencv-tvl1" and "opencv-dis": OpenCV's DualTVL1 with its defaults, and DIS at its medium preset, on the CPU.
    - A torch module, which is put in eval mode on the frames' device. It gets two float (N, 3, H, W) batches in
      -1..1, and returns flow in pixels or a list that ends with it, as torchvision's RAFT does.

    Args:
        first, second: uint8 (N, 1 or 3, H, W).
        method: One of those above.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> ops.optical_flow(frames[:2], frames[1:], "opencv-dis").shape
        torch.Size([2, 2, 96, 128])
    """
    check_method(method)
    checks.check_frame_pairs(first, second)
    if isinstance(method, nn.Module):
        return _network(first, second, method)
    if isinstance(method, TVL1):
        return tvl1(first, second, settings=method)
    return tvl1(first, second) if method == "tvl1" else _opencv(first, second, method)
