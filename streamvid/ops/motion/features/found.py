"""What every kind of feature has in common."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from streamvid._kernels.threads import take

LENGTH = 512
LARGEST = 255


class Features(NamedTuple):
    """Each frame has K slots. An unused slot has a descriptor of zeros.

    Descriptors are whole numbers up to 255 in size, with a length near 512. Their products are therefore exact
    in float32, TF32 and bfloat16 alike, and matching gives one result on every device and under every setting.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> points, descriptors = ops.detect_features(frames)
        >>> len(points), points.shape[-1]
        (3, 2)
    """

    points: Tensor  # float32 (N, K, 2): x and y, with pixel centres at integers.
    descriptors: Tensor  # float32 (N, K, D)

    def select(self, frames: Tensor) -> "Features":
        return Features(take(self.points, frames), take(self.descriptors, frames))


def quantise(descriptors: Tensor) -> Tensor:
    return (F.normalize(descriptors, dim=-1) * LENGTH).round().clamp(-LARGEST, LARGEST)
