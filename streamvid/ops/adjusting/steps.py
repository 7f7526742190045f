"""The steps that `adjust` knows, and the table in which its back ends get them."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Kind(enum.IntEnum):
    """Each is torchvision's function of the same name on uint8, with its rounding. Statistics are a frame's own."""

    IDENTITY = 0
    # From here to EQUALIZE, a level's new value depends on no other channel or pixel, once the statistics are known.
    BRIGHTNESS = 1
    POSTERIZE = 2  # `amount` is the number of bits that are kept.
    SOLARIZE = 3  # `amount` is the first level that is inverted.
    CONTRAST = 4
    AUTOCONTRAST = 5
    EQUALIZE = 6
    SATURATION = 7
    HUE = 8  # `amount` is in turns.
    SHARPNESS = 9
    NEAREST = 10  # An affine warp.
    BILINEAR = 11


class Step(NamedTuple):
    """`matrix` (3, 3) is for warps, from old pixels to new. `fill` is the colour of what they uncover."""

    kind: Kind
    amount: float = 0.0
    matrix: NDArray[np.float64] | None = None
    fill: tuple[float, ...] | None = None


# A step's columns. REST is 1 - AMOUNT, INVERSE has two rows of three, and FILLED says whether FILL was given.
KIND, AMOUNT, REST, INVERSE, FILL, FILLED, COLUMNS = 0, 1, 2, 3, 9, 12, 13

GREY = (0.2989, 0.587, 0.114)
# torchvision turns hue in floats, and comes back to levels by this factor and rounding down.
HUE_GAIN = 255.999 / 255
# In pixels. It settles a tie between two nearest pixels, which each device's rounding would settle its own way.
_NUDGE = 2.0**-13
_MAX_AMOUNT = 2.0**16  # It saturates already, and keeps every product within an int32.


def tabulated(programs: Sequence[Sequence[Step]]) -> NDArray[np.float32]:
    """(clips, steps, COLUMNS). Identities only pad the shorter programs."""
    programs = [[step for step in program if step.kind != Kind.IDENTITY] for program in programs]
    table = np.zeros((len(programs), max(map(len, programs), default=0), COLUMNS), np.float32)
    for rows, program in zip(table, programs, strict=True):
        for row, step in zip(rows, program, strict=False):
            amount = min(step.amount, _MAX_AMOUNT)
            row[:INVERSE] = step.kind, amount, 1 - amount
            if step.matrix is not None:
                inverse = np.linalg.inv(step.matrix)[:2]
                inverse[:, 2] += _NUDGE * (step.kind == Kind.NEAREST)
                row[INVERSE:FILL] = inverse.ravel()
            if step.fill is not None:
                row[FILL:FILLED], row[FILLED] = step.fill, 1
    return table
