"""Running a transform that draws from the global generators and knows nothing of batches of clips."""

import contextlib
import itertools
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamvid.errors import InputError, StreamvidError
from streamvid.ops.dispatch import without_autocast
from streamvid.outputs.context import Context, Transform
from streamvid.transforms.colour import Normalize
from streamvid.transforms.stacking import name_of, one_by_one, stacked
from streamvid.transforms.views import Views

Members = Callable[[Iterable[Any]], list[Transform]]  # Adapts what a container holds.

UNKNOWN = np.full((3, 3), np.nan)
MIXES = "mixes clips and their labels, so it cannot be one of the transforms. Apply it to each batch in your loop."
_SEEDING = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators, the device's included, and then put them back."""
    with _SEEDING, contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type not in ("cpu", "meta"):
            module = torch.get_device_module(device)
            stack.callback(module.set_rng_state, module.get_rng_state(device), device)
            module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 32))


@dataclass(frozen=True, eq=False)
class EachClip:
    """Calls a function of one clip (T, C, H, W) on each, seeded by its sample. How pixels move is unknown."""

    transform: Any

    def apply(self, clip: Tensor, seed: int) -> tuple[Any, Any]:
        """The new clip, and the matrix from old pixels to new."""
        return self.transform(clip), UNKNOWN

    def _checked(self, clip: Tensor, seed: int) -> tuple[Tensor, Any]:
        name = name_of(self.transform)
        try:
            with seeded(seed, clip.device), without_autocast(clip):
                result, matrix = self.apply(clip, seed)
        except (StreamvidError, torch.OutOfMemoryError):
            raise
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{name} failed on a clip of {clip.dtype} {tuple(clip.shape)}: {str(error).rstrip('.')}. "
                "Check its arguments, and its place in transforms."
            ) from error
        if not isinstance(result, Tensor) or result.ndim != 4 or len(result) != len(clip):
            got = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise InputError(f"{name} must return a tensor ({len(clip)}, C, H, W), not {got}. Leave it out.")
        return result.as_subclass(Tensor), matrix

    def __call__(self, clips: Tensor, ctx: Context) -> Tensor:
        pairs = [self._checked(clip, _seed(rng)) for clip, rng in zip(clips, ctx.generators, strict=True)]
        matrices = [matrix for _, matrix in pairs]
        ctx.moved(torch.stack(matrices) if isinstance(matrices[0], Tensor) else np.stack(matrices))
        return stacked(self.transform, [clip for clip, _ in pairs])


@dataclass(frozen=True, eq=False)
class Choosing:
    """A container that picks among its `members` for each clip. `choose` gives their places, in order."""

    container: Any
    members: list[list[Transform]]
    choose: Callable[[Any], Iterable[int]]  # It is given the container, and draws from torch's global generator.

    def __post_init__(self) -> None:
        for step in itertools.chain.from_iterable(self.members):
            if isinstance(step, Views):
                raise InputError(f"Every sample needs as many views, so take {step} out of {name_of(self.container)}.")

    def __call__(self, clips: Tensor, ctx: Context) -> Tensor:
        programs = []
        for rng in ctx.generators:
            with seeded(_seed(rng), torch.device("cpu")):
                steps = [step for place in self.choose(self.container) for step in self.members[place]]
            programs.append([(f"{ctx.purpose}.{place}", step) for place, step in enumerate(steps)])
        return stacked(self.container, one_by_one(clips, programs, ctx))


class ToUnit(Normalize):
    """uint8 becomes float32 from 0 to 1, and floats keep their values."""

    def __init__(self) -> None:
        super().__init__(0, 1, max_value=1)


class FloatNormalize(Normalize):
    """`(x - mean) / std`, which for uint8 would leave open whether `mean` is in levels."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std, max_value=1)
        self.mean, self.std = mean, std

    def __call__(self, clips: Tensor, ctx: Context | None = None) -> Tensor:
        if not clips.is_floating_point():
            raise InputError(
                f"torchvision's Normalize needs floats, not {clips.dtype}. "
                "Put v2.ToDtype(torch.float32, scale=True) before it, or use T.Normalize."
            )
        return super().__call__(clips, ctx)
