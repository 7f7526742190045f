"""How far the camera departs from its smoothed path."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamvid._kernels.jit import kernel

_REACH = 0.5  # Seconds each way that are smoothed over.
_HELD = 256  # Points that are gathered before those with all their neighbours are measured.
_SECONDS, _NUMBER, _PLACE = range(3)


@kernel
def _add_departures(points: Any, start: int, stop: int, squares: Any) -> None:
    """Add the squared distances of some points from lines through their neighbours, by each of the two clocks."""
    for i in range(start, stop):
        first = np.searchsorted(points[:, _SECONDS], points[i, _SECONDS] - _REACH)
        last = np.searchsorted(points[:, _SECONDS], points[i, _SECONDS] + _REACH)
        for clock in (_SECONDS, _NUMBER):
            for axis in range(_PLACE, points.shape[1]):
                total = ts = tts = ps = tps = 0.0
                for j in range(first, last):
                    weight = 1 - ((points[j, _SECONDS] - points[i, _SECONDS]) / _REACH) ** 2
                    t, p = points[j, clock] - points[i, clock], points[j, axis] - points[i, axis]
                    total, ts, tts = total + weight, ts + weight * t, tts + weight * t * t
                    ps, tps = ps + weight * p, tps + weight * t * p
                squares[clock] += ((tts * ps - ts * tps) / max(total * tts - ts * ts, 1e-12)) ** 2


class Shake:
    """The root mean square of that distance, over paths that come point by point.

    Repeated frames make a steady camera uneven in time, and dropped frames make it uneven in the count of distinct
    frames. So the path is smoothed by both clocks, and the lesser departure counts.
    """

    def __init__(self) -> None:
        self._points: list[tuple[float, ...]] = []
        self._measured = self._count = 0  # Points of the list, and of all paths, whose departures have been added.
        self._squares = np.zeros(2)

    def add(self, seconds: float, number: int, place: Sequence[float]) -> None:
        self._points.append((seconds, number, *place))
        if len(self._points) >= _HELD:
            self._measure(seconds - _REACH)

    def _measure(self, until: float) -> None:
        points = np.array(self._points, np.float64)
        stop, dropped = map(int, points[:, _SECONDS].searchsorted([until, until - _REACH]))
        _add_departures(points, self._measured, stop, self._squares)
        self._count += stop - self._measured
        self._points, self._measured = self._points[dropped:], stop - dropped

    def end_path(self) -> None:
        if self._points:
            self._measure(math.inf)

    def result(self) -> float:
        self.end_path()
        return math.sqrt(self._squares.min() / max(self._count, 1))
