"""Telling a change of light from motion."""

import math
from typing import Any

from streamvid._kernels import simd
from streamvid._kernels.jit import kernel
from streamvid.scores.reading import Pixels

_NOISE = 1.75  # Levels, as a root mean square. A codec leaves less than this.
_LEAST_LIGHT = 0.4  # Likewise.


@kernel
def _parts(first: Any, second: Any) -> tuple[float, float]:
    """How far the means and contrasts differ, and what is left of the fainter picture after a fit of the other."""
    size = first.size // 3
    a = b = aa = bb = ab = simd.splat(0)
    for i in range(0, size, simd.LANES):
        inside = simd.if_less(simd.ramp(), size - i, 1, 0)
        # Levels count from near each picture's own, to spare float32's digits.
        x = (simd.load_grey(first, i, 3, size, size - i) - float(first[1, 0, 0])) * inside
        y = (simd.load_grey(second, i, 3, size, size - i) - float(second[1, 0, 0])) * inside
        a, b, aa, bb, ab = a + x, b + y, aa + x * x, bb + y * y, ab + x * y
    mean_a, mean_b = simd.total(a) / size, simd.total(b) / size
    var_a, var_b = max(simd.total(aa) / size - mean_a**2, 0.0), max(simd.total(bb) / size - mean_b**2, 0.0)
    rest = min(var_a, var_b) - (simd.total(ab) / size - mean_a * mean_b) ** 2 / max(var_a, var_b, 1e-6)
    shift = mean_b + float(second[1, 0, 0]) - mean_a - float(first[1, 0, 0])
    return math.hypot(shift, math.sqrt(var_b) - math.sqrt(var_a)), math.sqrt(max(rest, 0.0))


def is_only_light(first: Pixels, second: Pixels) -> bool:
    """Whether the light changes, and nothing else does by more than that or than noise. Such a pair shows no motion."""
    light, rest = _parts(first, second)
    return light > _LEAST_LIGHT and rest < min(light, _NOISE)
