"""torchvision's v2 transforms. Ours stand in wherever they give the same picture; the rest run clip by clip."""

import contextlib
import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torchvision.transforms
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from streamvid.errors import InputError, InputTypeError, require_positive
from streamvid.outputs.context import Context, Transform
from streamvid.sampling import checked_size
from streamvid.transforms.arguments import interpolation_name, is_rgb_bytes
from streamvid.transforms.colour import ColorJitter, GaussianBlur, RandomGrayscale
from streamvid.transforms.erasing import RandomErasing
from streamvid.transforms.foreign import steering, torchvision_moves
from streamvid.transforms.foreign.running import MIXES, Choosing, EachClip, FloatNormalize, Members, ToUnit
from streamvid.transforms.geometry import RandomCrop, RandomFlip
from streamvid.transforms.randaugment import RandAugment

_REFUSED = {
    v2.MixUp: MIXES,
    v2.CutMix: MIXES,
    v2.UniformTemporalSubsample: "chooses frames, which is the sampler's job. Use sv.Segments(count).",
    v2.ToPILImage: "takes no clips. Leave it out: v2's transforms work on tensors.",
    v2.ToTensor: "does not scale tensors. Use v2.ToDtype(torch.float32, scale=True).",
}
_NEEDLESS = (v2.Identity, v2.ToImage, v2.ToPureTensor, v2.PILToTensor)
# They have no kernel for a Video, and pass it over in silence.
_SKIP_VIDEOS = (v2.Grayscale, v2.RandomGrayscale, v2.RGB)


def _choose(container: Any) -> Iterable[int]:
    count = len(container.transforms)
    if isinstance(container, v2.RandomApply):
        return range(count if torch.rand(()) < container.p else 0)
    if isinstance(container, v2.RandomChoice):
        return torch.multinomial(torch.tensor(container.p), 1).tolist()
    return torch.randperm(count).tolist()


def _marked(transform: Any, clip: Tensor) -> Tensor:
    """The clip as a Video, except for a plain function and for what would skip one."""
    is_plain = type(transform) is v2.Lambda and object in transform.types
    if is_plain or any(isinstance(part, _SKIP_VIDEOS) for part in transform.modules()):
        return clip
    return tv_tensors.Video(clip)


def _require_video_keys(transform: Any) -> None:
    """Settings by type that name pictures and leave out videos would be passed over in silence."""
    for name in ("fill", "dtype", "types", "_transformed_types"):
        keys = getattr(transform, name, None)
        if not isinstance(keys, dict | tuple):
            continue
        for_videos = (tv_tensors.Video, "others") if isinstance(keys, dict) else tv_tensors.Video.__mro__
        if any(key in (tv_tensors.Image, Tensor) for key in keys) and not any(key in for_videos for key in keys):
            raise InputError(f"A clip is a tv_tensors.Video. Name that in {type(transform).__name__}'s {name}.")


@dataclass(frozen=True, eq=False)
class _Theirs(EachClip):
    for_bytes: Transform | None = None  # Ours, which does the same to uint8 RGB.

    def apply(self, clip: Tensor, seed: int) -> tuple[Any, Any]:
        watched, drawn, operations = copy.copy(self.transform), [None], []

        def make_params(inputs: list[Any]) -> Any:
            drawn.append(self.transform.make_params(inputs))
            return drawn[-1]

        def operate(video: Tensor, name: str, amount: float, *args: Any, **options: Any) -> Any:
            operations.append((name, amount))
            return self.transform._apply_image_or_video_transform(video, name, amount, *args, **options)

        watched.make_params = make_params
        if type(watched) is v2.RandAugment:
            watched._apply_image_or_video_transform = operate
        result, before = watched(_marked(watched, clip)), (clip.shape[-2], clip.shape[-1])
        if operations:
            return result, torchvision_moves.of_operations(operations, before)
        after = (result.shape[-2], result.shape[-1]) if isinstance(result, Tensor) else (1, 1)
        return result, torchvision_moves.matrix(self.transform, drawn[-1], before, after)

    def __call__(self, clips: Tensor, ctx: Context) -> Tensor:
        return self.for_bytes(clips, ctx) if self.for_bytes and is_rgb_bytes(clips) else super().__call__(clips, ctx)


def _resize(t: Any) -> Transform | None:
    if interpolation_name(t.interpolation) != "bilinear" or not t.antialias:
        return None
    if type(t) is v2.RandomResize:
        sides, max_size = tuple(range(t.min_size, t.max_size)), None
    elif type(t) is v2.RandomShortestSize:
        sides, max_size = tuple(t.min_size), t.max_size
    elif isinstance(size := checked_size(t.size or t.max_size), tuple):
        return steering.Resize(size)
    else:
        sides, max_size = (size,), t.max_size
    require_positive(size=min(sides, default=0))
    return steering.ResizeShortSide(sides, max_size)


_OURS: dict[type, Callable[[Any], Transform | None]] = {
    v2.Resize: _resize,
    v2.RandomResize: _resize,
    v2.RandomShortestSize: _resize,
    v2.CenterCrop: lambda t: steering.CenterCrop(tuple(t.size)),
    v2.RandomCrop: lambda t: None if t.padding or t.pad_if_needed else RandomCrop(t.size),
    v2.RandomResizedCrop: lambda t: steering.RandomResizedCrop(t.size, t.scale, t.ratio, t.interpolation, t.antialias),
    v2.FiveCrop: lambda t: steering.FiveCrop(t.size),
    v2.TenCrop: lambda t: steering.TenCrop(t.size, t.vertical_flip),
    v2.RandomHorizontalFlip: lambda t: RandomFlip(t.p),
    v2.RandomVerticalFlip: lambda t: steering.VerticalFlip(t.p),
    v2.ColorJitter: lambda t: _Theirs(t, ColorJitter(t.brightness, t.contrast, t.saturation, t.hue)),
    v2.RandAugment: lambda t: _Theirs(
        t, RandAugment(t.num_ops, t.magnitude, t.num_magnitude_bins, t.interpolation, t.fill)
    ),
    v2.RandomGrayscale: lambda t: _Theirs(t, RandomGrayscale(t.p)),
    v2.GaussianBlur: lambda t: GaussianBlur(t.kernel_size, t.sigma),
    v2.RandomErasing: lambda t: RandomErasing(t.p, t.scale, t.ratio, t.value or "random"),
    v2.ToDtype: lambda t: ToUnit() if t.dtype == torch.float32 and t.scale else None,
    v2.ConvertImageDtype: lambda t: ToUnit() if t.dtype == torch.float32 else None,
    v2.Normalize: lambda t: FloatNormalize(t.mean, t.std),
}


def steps(transform: Any, members: Members) -> list[Transform]:
    """A subclass may do anything, so only the very classes are replaced."""
    kind = type(transform)
    if kind in (v2.Compose, torchvision.transforms.Compose):
        return members(transform.transforms)
    if not isinstance(transform, v2.Transform):
        raise InputTypeError(
            f"{kind.__name__} is not one of torchvision's v2 transforms. Import it from torchvision.transforms.v2."
        )
    for refused, reason in _REFUSED.items():
        if isinstance(transform, refused):
            raise InputError(f"v2.{refused.__name__} {reason}")
    if kind in _NEEDLESS:
        return []
    _require_video_keys(transform)
    if kind in (v2.RandomApply, v2.RandomChoice, v2.RandomOrder):
        return [Choosing(transform, [members([t]) for t in transform.transforms], _choose)]
    with contextlib.suppress(InputError):  # It has a setting that ours lacks.
        if kind in _OURS and (ours := _OURS[kind](transform)):
            return [ours]
    return [_Theirs(transform)]
