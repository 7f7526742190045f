"""What a transform knows about its batch, and its random draws."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.sampling import generator


@dataclass(frozen=True)
class Context:
    """The second argument of a transform.

    A sample's draws depend on the seed, the epoch, the sample and the transform's place in the loader, and not
    on the batch, the workers or the device. Each call gives new draws.
    """

    seed: int
    epoch: int
    samples: tuple[int, ...]  # Numbers in the dataset, one for each clip.
    shuffle: bool
    device: torch.device
    purpose: str = ""
    moves: list[Tensor] = field(default_factory=list, repr=False)  # What `moved` was given.

    def part(self, rows: slice = slice(None), *, purpose: str) -> "Context":
        """For some of the clips, with draws of its own."""
        return replace(self, samples=self.samples[rows], purpose=purpose)

    @functools.cached_property
    def generators(self) -> list[np.random.Generator]:
        """One NumPy generator for each clip."""
        return [generator(self.seed, self.epoch, sample, self.purpose) for sample in self.samples]

    def moved(self, matrices: Any) -> None:
        """Tell `batch.matrices` how a transform has moved pixels: (B, 3, 3), from old to new; NaN if unknown.

        Pixel centres are integers.
        """
        self.moves.append(upload(matrices, self.device, torch.float32))

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: tuple[int, ...] = ()) -> Tensor:
        """float32 (B, *shape) on the clips' device."""
        return upload([rng.uniform(low, high, shape) for rng in self.generators], self.device, torch.float32)


Transform = Callable[[Tensor, Context], Tensor]
