"""What a transform knows about its batch, and its random draws."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.sampling import generator


class _Part(Mapping[str, Any]):
    """Some rows of each value, taken when it is asked for."""

    def __init__(self, whole: Mapping[str, Any], rows: slice) -> None:
        self._whole, self._rows = whole, rows

    def __getitem__(self, name: str) -> Any:
        return self._whole[name][self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


@dataclass(frozen=True)
class Context:
    """The second argument of a transform.

    A sample's draws depend on the seed, the epoch, the sample and the transform's place in the loader, and not
    on the batch, the workers or the device. Each call gives new draws. Each view of a sample is a clip of its own.
    `labels` and `fields` are as in a Batch, with one entry for each clip.

    Example:
        >>> def dim(clips, ctx):
        ...     return (clips * ctx.uniform(0.5, 1, shape=(1, 1, 1, 1))).byte()
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), transforms=[dim], workers=0)
        >>> next(iter(loader))["rgb"].shape
        torch.Size([1, 4, 3, 48, 64])
    """

    seed: int
    epoch: int
    samples: tuple[int, ...]  # Numbers in the dataset, one for each clip.
    shuffle: bool
    device: torch.device
    purpose: str = ""
    moves: list[Tensor] = field(default_factory=list, repr=False)  # What `moved` was given.
    keys: tuple[int, ...] = ()  # What seeds each clip's draws, if not its sample: a weighted row comes many times.
    views: tuple[int, ...] = ()  # Each clip's number among its sample's views so far.
    labels: Mapping[str, Tensor] = field(default_factory=dict, repr=False)
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "keys", self.keys or self.samples)
        object.__setattr__(self, "views", self.views or (0,) * len(self.samples))

    def part(self, rows: slice = slice(None), *, purpose: str) -> "Context":
        """For some of the clips, with draws of its own."""
        some: dict[str, Any] = {name: getattr(self, name)[rows] for name in ("samples", "keys", "views")}
        if len(some["samples"]) < len(self.samples):
            some |= {"labels": _Part(self.labels, rows), "fields": _Part(self.fields, rows)}
        return replace(self, purpose=purpose, **some)

    @functools.cached_property
    def generators(self) -> list[np.random.Generator]:
        """One NumPy generator for each clip."""
        clips = zip(self.keys, self.views, strict=True)
        return [generator(self.seed, self.epoch, key, self.purpose, view) for key, view in clips]

    def moved(self, matrices: Any) -> None:
        """Tell `batch.matrices` how a transform has moved pixels: (B, 3, 3), from old to new; NaN if unknown.

        Pixel centres are integers.
        """
        self.moves.append(upload(matrices, self.device, torch.float32))

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: tuple[int, ...] = ()) -> Tensor:
        """float32 (B, *shape) on the clips' device."""
        return upload([rng.uniform(low, high, shape) for rng in self.generators], self.device, torch.float32)


def followed(matrices: Tensor, moves: Iterable[Tensor]) -> Tensor:
    """Matrices (B, 3, 3), and then each of these moves."""
    for move in moves:  # A matrix product could be rounded to TF32 or bfloat16.
        matrices = (move[..., None] * matrices[:, None]).sum(2)
    return matrices


Transform = Callable[[Tensor, Context], Tensor]
