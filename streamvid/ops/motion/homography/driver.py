"""From frames to homographies, and from homographies to the camera's path."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from streamvid._kernels.threads import in_chunks, take
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError
from streamvid.ops import checks, dispatch
from streamvid.ops.motion.features import Extractor, detect_features, suits_threads
from streamvid.ops.motion.homography.ransac import Homographies, fit_homographies
from streamvid.ops.motion.matching import match_features

# Pairs at a time. On the CPU their matches stay in cache; on CUDA the working memory stays under 1 GB. Other
# descriptors are up to ten times as long as those of "blobs".
_CPU_CHUNK, _CUDA_CHUNK, _CUDA_CHUNK_OF_OTHERS = 64, 640, 96


def _in_chunks(work: Callable[[slice], Homographies], count: int, frames: Tensor, features: Extractor) -> Homographies:
    max_items = _CPU_CHUNK
    if dispatch.uses_cuda(frames):
        max_items = _CUDA_CHUNK if features == "blobs" else _CUDA_CHUNK_OF_OTHERS
    parts = in_chunks(work, count, max_items, threaded=suits_threads(frames, features))
    return Homographies(*map(torch.cat, zip(*parts, strict=True))) if parts else work(slice(0))


@dispatch.op
def estimate_homographies(source: Tensor, target: Tensor, *, features: Extractor = "blobs") -> tuple[Tensor, Tensor]:
    """Between uint8 frames (N, 1 or 3, H, W): float32 matrices (N, 3, 3) and success flags (N,).

    Each matrix maps source pixels to target pixels; pixel centres are integers. Where no trustworthy fit exists,
    it is the identity and its flag is false. `features` is as in `detect_features`.

    Args:
        source, target: Of one shape.
        features: As in `detect_features`.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> matrices, ok = ops.estimate_homographies(frames[:2], frames[1:])
        >>> matrices.shape
        torch.Size([2, 3, 3])
    """
    checks.check_frame_pairs(source, target)

    def work(part: slice) -> Homographies:
        found = (detect_features(frames[part], features) for frames in (source, target))
        return fit_homographies(match_features(*found), (source.shape[2], source.shape[3]))

    return _in_chunks(work, len(source), source, features)[:2]


@dispatch.op
def homographies_between(clips: Tensor, pairs: list[tuple[int, int]], *, features: Extractor = "blobs") -> Homographies:
    """Within each clip (B, T, 1 or 3, H, W), between these (source, target) frames. Results are (B, len(pairs), ...).

    A frame's features are found once, however many of the neighbouring pairs use them.

    Args:
        clips: uint8.
        pairs: Frame numbers.
        features: As in `detect_features`.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> ops.homographies_between(frames[None], [(0, 1), (2, 1)]).matrices.shape
        torch.Size([1, 2, 3, 3])
    """
    are_pairs = isinstance(pairs, Sequence) and all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs)
    if not (clips.ndim == 5 and are_pairs and pairs and all(n in range(clips.shape[1]) for p in pairs for n in p)):
        raise InputError(f"Expected clips (B, T, C, H, W) and pairs of their frames, not {tuple(clips.shape)}.")
    count, length = clips.shape[:2]
    pool, size = clips.flatten(0, 1), (clips.shape[3], clips.shape[4])
    every = (torch.arange(count)[:, None, None] * length + torch.tensor(pairs)).flatten(0, 1)

    def work(part: slice) -> Homographies:
        needed, places = every[part].unique(return_inverse=True)  # On the host.
        if len(needed) and needed[-1] - needed[0] < len(needed):
            frames = pool[int(needed[0]) : int(needed[-1]) + 1]
        else:
            frames = take(pool, upload(needed, clips.device))
        found, (sources, targets) = detect_features(frames, features), upload(places.T, clips.device)
        return fit_homographies(match_features(found.select(sources), found.select(targets)), size)

    fits = _in_chunks(work, len(every), clips, features)
    return Homographies(*(values.unflatten(0, (count, len(pairs))) for values in fits))


@dispatch.op
def camera_path(clips: Tensor, *, features: Extractor = "blobs") -> tuple[Tensor, Tensor]:
    """Where the camera looks in each frame of uint8 clips (B, T, 1 or 3, H, W), in pixels from the first: (B, T, 2).

    Each frame's centre is projected into the frame before, and these steps are added up. A product of
    homographies would run off to infinity once the head has turned a quarter circle. Also returns the steps'
    success flags (B, T - 1); a failed step does not move.

    Args:
        clips: Frames in time order.
        features: As in `detect_features`.

    Raises:
        InputError: A tensor has another shape or type.

    Example:
        >>> frames = sv.Dataset("shards")[0].read([0, 1, 2], size=96)
        >>> path, ok = ops.camera_path(frames[None])
        >>> path.shape
        torch.Size([1, 3, 2])
    """
    if clips.ndim != 5:
        raise InputError(f"clips must have the shape (B, T, C, H, W), not {tuple(clips.shape)}.")
    count, length, _, height, width = clips.shape
    if length == 1:
        return clips.new_zeros((count, 1, 2), dtype=torch.float32), clips.new_zeros((count, 0), dtype=torch.bool)
    steps = homographies_between(clips, [(t + 1, t) for t in range(length - 1)], features=features)
    centre = upload([(width - 1) / 2, (height - 1) / 2, 1], clips.device)
    moved = (steps.matrices * centre).sum(-1)
    return F.pad((moved[..., :2] / moved[..., 2:] - centre[:2]).cumsum(1), (0, 0, 1, 0)).float(), steps.ok
