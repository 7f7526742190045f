"""Flow as a picture."""

import torch
from torch import Tensor

from streamvid.errors import InputError, require_type


def flow_colours(flow: Tensor) -> tuple[Tensor, float]:
    """uint8 (T, 3, H, W) for float flow (T, 2, H, W), and the speed that has full colour. Hue is direction.

    That speed is the 99th percentile, so that a few wild vectors cannot wash the rest out.

    Raises:
        InputError: `flow` has another shape.

    Example:
        >>> pictures, speed = sv.ops.flow_colours(torch.ones(4, 2, 8, 8))
        >>> pictures.shape, round(speed, 2)
        (torch.Size([4, 3, 8, 8]), 1.41)
    """
    from torchvision.utils import flow_to_image  # Importing torchvision takes seconds.

    require_type(Tensor, "a tensor", flow=flow)
    if flow.ndim != 4 or flow.shape[1] != 2 or not flow.numel():
        raise InputError(f"flow must be (T, 2, H, W), not {tuple(flow.shape)}.")
    flow = flow.detach().float().nan_to_num()
    speed = flow.norm(dim=1, keepdim=True)
    limit = float(speed.flatten().kthvalue(max(int(0.99 * speed.numel()), 1)).values.clamp_min(0.05))
    # torchvision scales by the fastest vector that it is given.
    with_limit = torch.cat([flow * (limit / speed.clamp_min(limit)), torch.zeros_like(flow[:1])])
    with_limit[-1, 0] = limit
    return flow_to_image(with_limit)[:-1], limit
