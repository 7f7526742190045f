"""Where `blobs` looks: the levels of its pyramid with their cells, and the samples around a keypoint."""

import math
from typing import NamedTuple

import numpy as np

_HALVE_FROM = 160  # Frames with a short side of this many pixels start at half size, which tolerates motion blur.
_SMALLEST_LEVEL = 48
_CELLS = (600, 300)  # About this many on the finest level, and on each of the others.
_RING_RADIUS, _PATCH_SPACING, _PATCH_SIGMA = 3.0, 1.25, 3.2  # In pixels of the next level, which is sampled.


class Grid(NamedTuple):
    """One level's cells. They start 3 pixels inside it, and each has a slot among a frame's features."""

    scale: int  # Pixels of the frame to one of the level.
    cell: int  # The side of a cell.
    down: int
    across: int
    first: int  # The first cell's slot.

    @property
    def slots(self) -> slice:
        return slice(self.first, self.first + self.down * self.across)


def grids(height: int, width: int) -> list[Grid]:
    """For frames of this size, the finest first. Each level is half the one before."""
    scale, first, found = 2 if min(height, width) >= _HALVE_FROM else 1, 0, list[Grid]()
    while not found or min(height, width) // scale >= _SMALLEST_LEVEL:
        rows, columns = height // scale, width // scale
        cell = max(round(math.sqrt(rows * columns / _CELLS[bool(found)])), 4)
        found.append(Grid(scale, cell, len(range(3, rows - 3, cell)), len(range(3, columns - 3, cell)), first))
        scale, first = 2 * scale, found[-1].slots.stop
    return found


def _pattern() -> tuple[np.ndarray, np.ndarray]:
    """(x, y) of the ring that finds a keypoint's direction, and (x, y, weight) of its patch's samples."""
    angles = np.arange(8) * np.pi / 4
    grid = np.mgrid[-3.5:4, -3.5:4].reshape(2, -1)
    disc = grid[:, np.hypot(*grid) <= 4.1]
    patch = np.vstack([disc * _PATCH_SPACING, np.exp(-(disc**2).sum(0) / (2 * _PATCH_SIGMA**2))])
    return (np.stack([np.cos(angles), np.sin(angles)]) * _RING_RADIUS).astype("f4"), patch.astype("f4", order="C")


RING, PATCH = _pattern()
