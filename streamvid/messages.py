"""What the loader asks of a worker, and what comes back."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from streamvid.errors import InputError, StreamvidError, VideoError
from streamvid.ops.yuv import Planes
from streamvid.sampling import Layout, View
from streamvid.shards import Location


class Wanted(NamedTuple):
    row: int  # In the batch.
    sample: int  # In the dataset.
    location: Location


class Request(NamedTuple):
    epoch: int
    wanted: list[Wanted]
    upcoming: tuple[Wanted, ...] = ()  # What this worker will be asked for next. Only a hint.


class Shot(NamedTuple):
    """One decoded sample, apart from its pixels."""

    row: int
    sample: int
    source: str
    numbers: NDArray[np.int64]  # Of the sampled frames.
    seconds: NDArray[np.float64]
    view: View | None  # What is left for the device to apply.


class Group(NamedTuple):
    """Decoded samples of one shape."""

    layout: Layout
    shots: list[Shot]
    pixels: Tensor | Planes  # uint8 (len(shots), held, 3, H, W)


@dataclass
class Reply:
    """Errors travel as values, since a DataLoader would bury their messages in a traceback."""

    groups: list[Group] = field(default_factory=list)
    failures: list[tuple[Wanted, Exception]] = field(default_factory=list)

    def pin_memory(self) -> "Reply":
        return Reply([group._replace(pixels=group.pixels.pin_memory()) for group in self.groups], self.failures)

    @contextlib.contextmanager
    def noting_failure(self, wanted: Wanted) -> Iterator[None]:
        try:
            yield
        except VideoError as error:
            self.failures.append((wanted, VideoError(f"{wanted.location.name} cannot be decoded: {error}.")))
        except StreamvidError as error:
            self.failures.append((wanted, error.with_traceback(None)))
        except ValueError as error:
            self.failures.append((wanted, InputError(f"{wanted.location.name}: {error}.")))
