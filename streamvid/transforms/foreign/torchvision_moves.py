"""How torchvision's transforms move pixels, from the parameters that they drew. Pixel centres are integers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.transforms import v2

from streamvid.sampling import View
from streamvid.transforms.arguments import interpolation_name
from streamvid.transforms.foreign.running import UNKNOWN

Matrix = NDArray[np.float64]
Shape = tuple[int, int]

_STILL_MODULES = tuple(kind.__module__ for kind in (v2.ColorJitter, v2.GaussianBlur, v2.RandomErasing))


def _shift(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def _padded(padding: int | Sequence[int]) -> Matrix:
    sides = [padding] * 2 if isinstance(padding, int) else [*padding] * 2
    return _shift(sides[0], sides[1])


def _affine(
    centre: Sequence[float],
    angle: float,
    translate: Sequence[float] = (0, 0),
    scale: float = 1.0,
    shear: Sequence[float] = (0, 0),
) -> Matrix:
    """`centre` is measured along pixel edges, and angles are in degrees, clockwise."""
    turn, across, down = np.radians([angle, *shear])
    matrix, (x, y) = np.eye(3), np.subtract(centre, 0.5)
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    matrix[:2, :2] = scale * rotation @ [[1, 0], [-math.tan(down), 1]] @ [[1, -math.tan(across)], [0, 1]]
    return _shift(x + translate[0], y + translate[1]) @ matrix @ _shift(-x, -y)


def _resized(transform: Any, view: View) -> Matrix:
    """Plain "nearest" takes the pixel at the start of each output pixel, where the others take its middle."""
    if interpolation_name(transform.interpolation) != "nearest":
        return view.matrix()
    x, y = (
        (old - 1) / 2 - (np.arange(new) * old // new).mean()
        for old, new in ((view.across, view.width), (view.down, view.height))
    )
    return view.matrix() @ _shift(x, y)


def of_operations(operations: Iterable[tuple[str, float]], size: Shape) -> Matrix:
    """From old pixels to new, for the names and amounts of RandAugment's operations."""
    total = np.eye(3)
    for name, amount in operations:
        axis = np.array([name.endswith("X"), name.endswith("Y")])
        if name.startswith("Shear"):
            total = _affine((0, 0), 0, shear=(axis * math.degrees(math.atan(amount))).tolist()) @ total
        elif name.startswith("Translate"):
            total = _shift(*axis * int(amount)) @ total
        elif name == "Rotate":
            total = _affine((size[1] / 2, size[0] / 2), -amount) @ total
    return total


def matrix(transform: Any, drawn: dict[str, Any] | None, before: Shape, after: Shape) -> Matrix:
    """From old pixels to new. `drawn` is what `make_params` returned, or None if that was not called."""
    kind, middle = type(transform), (before[1] / 2, before[0] / 2)
    if kind.__module__ in _STILL_MODULES and kind not in (v2.Lambda, v2.LinearTransformation):
        return np.eye(3)
    if drawn is None:  # It was skipped by chance, unless it has a `forward` of its own.
        is_geometric = kind.__module__ == v2.RandomPerspective.__module__ and kind is not v2.RandomIoUCrop
        return np.eye(3) if is_geometric else UNKNOWN
    if kind in (v2.Resize, v2.RandomResize, v2.RandomShortestSize, v2.ScaleJitter):
        return _resized(transform, View.whole(before, after))
    if kind is v2.RandomResizedCrop:
        return _resized(transform, View.whole(before).crop(**drawn, size=after))
    if kind is v2.RandomCrop:
        return _shift(-drawn["left"], -drawn["top"]) @ _padded(drawn["padding"])
    if kind in (v2.Pad, v2.RandomZoomOut):
        return _padded(drawn["padding"] if drawn else transform.padding)
    if kind is v2.RandomAffine:
        return _affine(transform.center or middle, **drawn)
    if kind is v2.RandomRotation and not transform.expand:
        return _affine(transform.center or middle, -drawn["angle"])
    if kind is v2.RandomPerspective:
        forward = _shift(-0.5, -0.5) @ np.linalg.inv(np.reshape([*drawn["coefficients"], 1], (3, 3))) @ _shift(0.5, 0.5)
        return forward / forward[2, 2]
    return UNKNOWN
