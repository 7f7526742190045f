"""The two things that travel from the plan to a batch: an Item for each sample, and a Group for their pixels."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from streamvid.errors import InputError, StreamvidError, VideoError
from streamvid.ops.yuv import Planes
from streamvid.sampling import Layout, View
from streamvid.shards import Location

CROPPED, UNCROPPED = "cropped", "uncropped"  # The kinds of frames that outputs read.
_NONE = np.zeros(0, np.int64)


@dataclass(eq=False, slots=True)
class Item:
    """One sample. The plan says what it is, and the decoder adds what it found."""

    row: int  # In the batch.
    epoch: int
    sample: int  # In the dataset. It seeds the draws.
    location: Location
    valid: bool = True
    numbers: NDArray[np.int64] = field(default_factory=lambda: _NONE)  # Of the sampled frames.
    seconds: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    views: dict[str, View] = field(default_factory=dict)  # By kind.
    error: Exception | None = None  # A value, since a DataLoader would bury its message in a traceback.

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except VideoError as error:
            self.error = VideoError(f"{self.location.name} cannot be decoded: {error}.")
        except InputError as error:
            self.error = type(error)(f"{self.location.name}: {str(error).rstrip('.')}.")
        except StreamvidError as error:
            self.error = error.with_traceback(None)


@dataclass(eq=False)
class Group:
    """Decoded samples of one shape or, with no pixels, those that failed. Both dicts go by the kind of frames."""

    items: list[Item]
    layouts: dict[str, Layout] = field(default_factory=dict)
    pixels: dict[str, Tensor | Planes] = field(default_factory=dict)  # uint8 (len(items), held, 3, H, W)

    def pin_memory(self) -> "Group":
        return replace(self, pixels={kind: pixels.pin_memory() for kind, pixels in self.pixels.items()})


def failures(groups: list[Group]) -> list[Item]:
    return [item for group in groups if not group.pixels for item in group.items]
