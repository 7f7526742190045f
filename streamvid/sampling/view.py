"""The part of a frame that a sample shows. Scales, crops and flips compose into one View, and one resampling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.errors import InputError, require_positive

Size = int | tuple[int, int]


def checked_size(size: Any) -> Size:
    """A side, or (height, width), as plain ints."""
    sides = tuple(size) if isinstance(size, Sequence) and not isinstance(size, str) else (size,)
    if len(sides) not in (1, 2):
        raise InputError(f"size must be one side or (height, width), not {size!r}.")
    for side in sides:
        require_positive(size=side)
    return int(sides[0]) if len(sides) == 1 else (int(sides[0]), int(sides[1]))


def sides_of(size: Size) -> tuple[int, int]:
    """The (height, width) of a box, for which one side means a square."""
    return (size, size) if isinstance(size, int) else size


class View(NamedTuple):
    """An output of `height` x `width` pixels that shows a box of the source.

    The box is measured along pixel edges. A negative `across` mirrors it.

    Raises:
        InputError: A crop leaves the view.

    Example:
        >>> T.View.whole((480, 640), size=240, aspect=4 / 3).crop(10, 20, 100, 100).box
        (40.0, 20.0, 200.0, 200.0)
    """

    left: float
    top: float
    across: float
    down: float
    height: int
    width: int

    @classmethod
    def whole(cls, stored: tuple[int, int], size: Size | None = None, aspect: float = 1.0) -> "View":
        """A whole frame of (height, width) `stored`: as it is, at (h, w), or with an int as its short side.

        `aspect` is the frame's width over its height as shown, which an int keeps.
        """
        if isinstance(size, int):
            size = (size, round(size * aspect)) if aspect >= 1 else (round(size / aspect), size)
        return cls(0.0, 0.0, float(stored[1]), float(stored[0]), *(size or stored))

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.across, self.down

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def crop(self, top: int, left: int, height: int, width: int, size: tuple[int, int] | None = None) -> "View":
        """A box of this view's output pixels, scaled to `size` if that is given."""
        if top % 1 or left % 1 or height % 1 or width % 1:
            raise InputError(f"a crop takes whole pixels, not {height}x{width} at row {top}, column {left}")
        if height > self.height or width > self.width:
            raise InputError(
                f"a crop of {height}x{width} does not fit its {self.height}x{self.width} frames. "
                "Give the loader a larger size"
            )
        if min(top, left) < 0 or min(height, width) < 1 or top + height > self.height or left + width > self.width:
            raise InputError(
                f"a crop of {height}x{width} at row {top}, column {left} leaves its {self.height}x{self.width} frames"
            )
        x, y = self.across / self.width, self.down / self.height
        return View(self.left + left * x, self.top + top * y, width * x, height * y, *(size or (height, width)))

    def mirrored(self) -> "View":
        """With left and right swapped."""
        return self._replace(left=self.left + self.across, across=-self.across)

    def place_of(self, part: "View") -> tuple[slice, slice]:
        """The rows and columns of this view's output that are `part`, which lies on its grid."""
        top = round((part.top - self.top) * self.height / self.down)
        left = round((min(part.left, part.left + part.across) - self.left) * self.width / self.across)
        columns = slice(left, left + part.width)
        if part.across < 0:
            columns = slice(left + part.width - 1, left - 1 if left else None, -1)
        return slice(top, top + part.height), columns

    def matrix(self) -> NDArray[np.float64]:
        """The 3x3 map from source pixels to output pixels, with pixel centres at integers."""
        x, y = self.width / self.across, self.height / self.down
        return np.array([[x, 0, (0.5 - self.left) * x - 0.5], [0, y, (0.5 - self.top) * y - 0.5], [0, 0, 1]])


def canvas_of(views: Sequence[View]) -> View | None:
    """One view that holds these on its own grid of pixels, if there is one that is less work than drawing each."""
    distinct = set(views)
    if len(distinct) < 2 or any(view.down < 0 for view in distinct):
        return None
    boxes = np.array([(min(v.left, v.left + v.across), v.top, abs(v.across), v.down) for v in distinct])
    steps = boxes[:, 2:] / [(view.width, view.height) for view in distinct]
    step, corner = steps.min(0), boxes[:, :2].min(0)
    offsets = (boxes[:, :2] - corner) / step
    if (steps / step - 1).max() > 1e-9 or np.abs(offsets - offsets.round()).max() > 1e-6:
        return None
    width, height = ((boxes[:, :2] + boxes[:, 2:] - corner) / step).max(0).round().astype(int).tolist()
    if width * height > sum(view.width * view.height for view in distinct):
        return None
    return View(float(corner[0]), float(corner[1]), float(width * step[0]), float(height * step[1]), height, width)
