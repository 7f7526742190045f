"""Features by name."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.threads import in_threads
from streamvid.errors import InputError
from streamvid.ops import checks, dispatch
from streamvid.ops.motion.features import blobs
from streamvid.ops.motion.features.d2net import D2Net
from streamvid.ops.motion.features.found import Features, quantise

Extractor = str | Callable[[Tensor], Features]
NAMES = ("blobs", "d2net", "sift", "orb")


def check_extractor(features: Extractor) -> None:
    if not callable(features) and not (isinstance(features, str) and features in NAMES):
        raise InputError(f"features must be one of {', '.join(NAMES)}, or an ops.D2Net, not {features!r}.")


def suits_threads(frames: Tensor, features: Extractor) -> bool:
    """Whether parts of a batch may run side by side.

    Other features use the threads themselves, and a user's callable may not expect to run on several.
    """
    return frames.is_cpu and not dispatch.uses_cuda(frames) and isinstance(features, str) and features == "blobs"


@functools.cache
def _imagenet_d2net() -> D2Net:
    return D2Net()


def _opencv(frames: Tensor, name: str) -> Features:
    import cv2

    slots, size = (1000, 128) if name == "sift" else (500, 256)
    images = frames.permute(0, 2, 3, 1).cpu().contiguous().numpy()
    points, descriptors = (np.zeros((len(images), slots, width), np.float32) for width in (2, size))

    def detect(part: slice) -> None:
        detector = cv2.SIFT_create(slots) if name == "sift" else cv2.ORB_create(slots)
        for n in range(len(images))[part] if min(frames.shape[2:]) > 1 else ():
            keypoints, found = detector.detectAndCompute(images[n, ..., ::-1], None)
            if count := min(len(keypoints), slots):
                points[n, :count] = cv2.KeyPoint_convert(keypoints[:count])
                # With bits as -1 and 1, the largest product is the smallest Hamming distance.
                descriptors[n, :count] = found[:count] if name == "sift" else np.unpackbits(found[:count], 1) - 0.5

    in_threads(detect, len(images))
    return Features(
        torch.from_numpy(points).to(frames.device), quantise(torch.from_numpy(descriptors)).to(frames.device)
    )


@dispatch.op
def detect_features(frames: Tensor, features: Extractor = "blobs") -> Features:
    """Keypoints and descriptors of uint8 frames (N, 1 or 3, H, W).

    - "blobs": ours, which needs no weights.
    - "d2net": D2-Net with ImageNet's VGG16, downloaded once. Pass a `D2Net` for other weights.
    - "sift" and "orb": OpenCV's, which run on the CPU.

    Args:
        frames: Grey or RGB.
        features: One of those names, or a function from frames to Features.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> len(ops.detect_features(frames, "blobs").points)
        3
    """
    checks.check_frames("frames", frames)
    check_extractor(features)
    if callable(features):
        return features(frames)
    if features == "blobs":
        return blobs.detect(frames)
    return _imagenet_d2net()(frames) if features == "d2net" else _opencv(frames, features)
