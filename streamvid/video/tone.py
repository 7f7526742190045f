"""From 16-bit planes to 8-bit RGB, and from HDR to BT.709 on the way. Light is counted in reference whites."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, maximum

PQ, HLG = 16, 18  # FFmpeg's numbers of these transfer functions.
_WHITE_NITS = 203  # ITU-R BT.2408
_PEAK_NITS = {PQ: 10_000, HLG: 1000}
_KNEE = 0.2  # Light up to here is kept as it is. The rest, up to the peak, is bent into what remains below 1.
_STEPS = 1024  # Of each table.

# The (x, y) of red, green and blue, by FFmpeg's number of the primaries. All have a white of D65.
_BT709, _BT2020 = 1, 9
_PRIMARIES = {
    _BT709: [(0.64, 0.33), (0.3, 0.6), (0.15, 0.06)],
    _BT2020: [(0.708, 0.292), (0.17, 0.797), (0.131, 0.046)],
    12: [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)],
}


def _to_xyz(primaries: int) -> NDArray[np.float64]:
    colours = np.array([(x / y, 1, (1 - x - y) / y) for x, y in [*_PRIMARIES[primaries], (0.3127, 0.329)]]).T
    return colours[:, :3] * np.linalg.solve(colours[:, :3], colours[:, 3])


def _tables(transfer: int) -> NDArray[np.float32]:
    """Over 0..1: a signal's light; the display's gain for the root of that light's luminance; a root's level."""
    steps = np.linspace(0, 1, _STEPS + 1)
    if transfer == PQ:  # SMPTE ST 2084
        power = steps ** (32 / 2523)
        light = (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
        gain = np.ones_like(steps)
    else:  # ITU-R BT.2100, with its system gamma of 1.2.
        light = np.where(steps <= 0.5, steps**2 / 3, (np.exp((steps - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        gain = steps**0.4
    rows = light, gain * _PEAK_NITS[transfer] / _WHITE_NITS, 255 * steps ** (2 / 2.4)  # ITU-R BT.1886
    return np.pad(rows, ((0, 0), (0, 1)), "edge").astype(np.float32)


@functools.cache
def _curves(transfer: int | None, primaries: int) -> tuple[NDArray[np.float32], NDArray[np.float32], float]:
    """The tables; the map to BT.709's primaries, with luminance as a fourth row; and how hard the knee bends."""
    if transfer is None:
        return np.empty((0, 0), np.float32), np.zeros((4, 3), np.float32), 0.0
    to_xyz = _to_xyz(primaries if primaries in _PRIMARIES else _BT2020)
    gamut = np.vstack([np.linalg.solve(_to_xyz(_BT709), to_xyz), to_xyz[1]]).astype(np.float32)
    return _tables(transfer), gamut, 1 / (1 - _KNEE) - 1 / (_PEAK_NITS[transfer] / _WHITE_NITS - _KNEE)


@helper
def _look_up(tables: Any, row: int, values: Any) -> Any:
    places = simd.clamp(values, 0, 1) * _STEPS
    whole = simd.floor(places)
    low, high = simd.gather_pairs(tables, row * tables.shape[1], 0, whole, whole)
    return low + (high - low) * (places - whole)


@helper
def _dot(matrix: Any, row: int, a: Any, b: Any, c: Any) -> Any:
    return a * matrix[row, 0] + b * matrix[row, 1] + c * matrix[row, 2]


@helper
def _mapped(signal: Any, tables: Any, gamut: Any, bend: float) -> tuple[Any, Any, Any]:
    """One gain serves all three channels, so hue and saturation stay, and none of them clips."""
    r, g, b = _look_up(tables, 0, signal[0]), _look_up(tables, 0, signal[1]), _look_up(tables, 0, signal[2])
    gain = _look_up(tables, 1, simd.sqrt(_dot(gamut, 3, r, g, b)))
    r, g, b = _dot(gamut, 0, r, g, b), _dot(gamut, 1, r, g, b), _dot(gamut, 2, r, g, b)
    brightest = maximum(maximum(maximum(r, g), b) * gain, _KNEE)
    gain *= simd.minimum(_KNEE + (brightest - _KNEE) / (1 + (brightest - _KNEE) * bend), 1) / brightest
    return (
        _look_up(tables, 2, simd.sqrt(maximum(r * gain, 0))),
        _look_up(tables, 2, simd.sqrt(maximum(g * gain, 0))),
        _look_up(tables, 2, simd.sqrt(maximum(b * gain, 0))),
    )


@kernel
def _to_rgb(planes: Any, width: int, matrix: Any, tables: Any, gamut: Any, bend: float, out: Any) -> None:
    for y in range(len(planes[0])):
        for x in range(0, width, LANES):
            at, room = y * planes[0].shape[1] + x, width - x
            a, b = simd.load_some(planes[0], at, room), simd.load_some(planes[1], at, room)
            c = simd.load_some(planes[2], at, room)
            rgb = (
                _dot(matrix, 0, a, b, c) * (1 / 256) + matrix[0, 3],
                _dot(matrix, 1, a, b, c) * (1 / 256) + matrix[1, 3],
                _dot(matrix, 2, a, b, c) * (1 / 256) + matrix[2, 3],
            )
            if len(tables):
                rgb = _mapped((rgb[0] * (1 / 255), rgb[1] * (1 / 255), rgb[2] * (1 / 255)), tables, gamut, bend)
            for channel in range(3):
                simd.store_some(out[channel], y * out[0].shape[1] + x, rgb[channel], room)


def to_rgb(
    planes: tuple[Any, ...], width: int, matrix: Any, transfer: int | None, primaries: int, out: tuple[Any, ...]
) -> None:
    """Fill three uint8 planes from three of uint16, all with padded rows. `matrix` is 3x4, for levels of 8 bits.

    With `transfer`, the result is tone-mapped.
    """
    _to_rgb(planes, width, matrix, *_curves(transfer, primaries), out)
