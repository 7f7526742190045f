"""Timing contenders side by side."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import torch
from threadpoolctl import threadpool_limits

_ROUNDS = 5
_MIN_SECONDS = 0.15  # A quicker call is repeated within its round.
clock: Callable[[], float] = time.perf_counter


class Rate(NamedTuple):
    per_second: float  # The median of the rounds.
    spread: float  # Half the range of the rounds, as a share of the median.


@dataclass
class Row:
    """One line of the results: a race against a peer, or a figure with no peer."""

    work: str
    ours: Rate | None = None
    peer: str = ""
    theirs: Rate | None = None
    target: float | None = None  # The ratio aimed for.
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return self.ours.per_second / self.theirs.per_second if self.ours and self.theirs else None


def seconds(work: Callable[[], object]) -> float:
    began = clock()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock() - began


def _repeats(work: Callable[[], object]) -> int:
    """Warm up, and say how many calls make a round. The first call may also have loaded a kernel."""
    taken = seconds(work)
    return max(round(_MIN_SECONDS / (seconds(work) if taken < 1 else taken)), 1)


def race(contenders: Mapping[str, tuple[int, Callable[[], object]]], rounds: int = _ROUNDS) -> dict[str, Rate]:
    """Items per second for each (items, work). After a warm-up, they take turns, so that drift hits all alike."""
    repeats = {name: _repeats(work) for name, (_, work) in contenders.items()}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (items, work) in contenders.items():
            rates[name].append(items * repeats[name] / sum(seconds(work) for _ in range(repeats[name])))
    return {name: Rate(median := statistics.median(r), (max(r) - min(r)) / 2 / median) for name, r in rates.items()}


@contextlib.contextmanager
def cores(count: int) -> Iterator[None]:
    """Limit every library's threads."""
    before = torch.get_num_threads(), cv2.getNumThreads()
    with threadpool_limits(count):
        torch.set_num_threads(count)
        cv2.setNumThreads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before[0])
            cv2.setNumThreads(before[1])
