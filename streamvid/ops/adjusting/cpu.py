"""The steps in Numba. A frame goes through all of its steps while it is in the cache.

It lies in work memory as three planes, `pitch` apart, with a margin around each, so that a loop may end on a whole
vector. A step that reads other pixels than it writes goes from one such frame to a second.
"""

from typing import Any

import numpy as np

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, clamp, floor, if_less, load, maximum, minimum, store, store_floor
from streamvid.ops.adjusting.steps import AMOUNT, FILL, FILLED, GREY, HUE_GAIN, INVERSE, KIND, REST, Kind

_MARGIN = 4 * LANES
_EXACT_SUM = 1 << 16  # So many levels add up in float32 with no rounding.


@helper
def _copy(source: Any, at: int, target: Any, to: int, count: int) -> None:
    whole = count - count % LANES
    for i in range(0, whole, LANES):
        simd.move(source, at + i, target, to + i)
    simd.store_some(target, to + whole, simd.load_some(source, at + whole, count - whole), count - whole)


@helper
def _grey(red: Any, green: Any, blue: Any) -> Any:
    return floor(GREY[2] * blue + (GREY[1] * green + GREY[0] * red))


@helper
def _blend(value: Any, other: Any, amount: Any, rest: Any) -> Any:
    return other * rest + value * amount


@helper
def _mean_grey(work: Any, at: int, pitch: int, pixels: int) -> Any:
    total = 0.0
    for start in range(0, pixels, _EXACT_SUM):
        sums = simd.splat(0)
        for i in range(start, min(start + _EXACT_SUM, pixels), LANES):
            grey = _grey(load(work, at + i), load(work, at + pitch + i), load(work, at + 2 * pitch + i))
            sums += grey if i + LANES <= pixels else if_less(simd.ramp(), pixels - i, grey, 0)
        total += simd.total(sums)
    return np.float32(total / pixels)


@helper
def _autocontrast(work: Any, at: int, pixels: int) -> None:
    plane, low, high = work[at : at + pixels], np.uint8(255), np.uint8(0)
    for i in range(pixels):
        low, high = min(low, plane[i]), max(high, plane[i])
    if low < high:
        step = np.float32(high - low) * np.float32(1 / 255)
        for i in range(at, at + pixels, LANES):
            store_floor(work, i, (load(work, i) - low) / step)


@helper
def _equalize(work: Any, at: int, pixels: int, counts: Any, levels: Any) -> None:
    plane = work[at : at + pixels]
    for level in range(256):
        counts[0, level] = counts[1, level] = counts[2, level] = counts[3, level] = 0
    for quad in range(pixels // 4):  # Neighbours are often equal, and would wait for each other on one counter.
        for k in range(4):
            counts[k, plane[4 * quad + k]] += 1
    for i in range(pixels - pixels % 4, pixels):
        counts[0, plane[i]] += 1
    brightest = 0
    for level in range(256):
        counts[0, level] += counts[1, level] + counts[2, level] + counts[3, level]
        if counts[0, level] > 0:
            brightest = counts[0, level]
    step = (pixels - brightest) // 255
    if step > 0:
        below = step // 2
        for level in range(256):
            levels[level] = min(below // step, 255)
            below += counts[0, level]
        for i in range(pixels):
            plane[i] = levels[plane[i]]


@helper
def _saturate(work: Any, at: int, pitch: int, pixels: int, amount: Any, rest: Any) -> None:
    for i in range(at, at + pixels, LANES):
        red, green, blue = load(work, i), load(work, i + pitch), load(work, i + 2 * pitch)
        grey = _grey(red, green, blue)
        store_floor(work, i, _blend(red, grey, amount, rest))
        store_floor(work, i + pitch, _blend(green, grey, amount, rest))
        store_floor(work, i + 2 * pitch, _blend(blue, grey, amount, rest))


@helper
def _turn_hue(work: Any, at: int, pitch: int, pixels: int, turns: Any) -> None:
    """Hue is measured in levels, round a hexagon whose sides are `spread` long, which needs no division."""
    sixths = np.float32((6 * turns + 1) % 6)  # One more, so that no hue is negative.
    for i in range(at, at + pixels, LANES):
        red, green, blue = load(work, i), load(work, i + pitch), load(work, i + 2 * pitch)
        high = maximum(red, maximum(green, blue))
        spread = high - minimum(red, minimum(green, blue))
        not_red = if_less(green, high, red - green + 3 * spread, blue - red + spread)
        hue = if_less(red, high, not_red, green - blue - spread) + sixths * spread
        hue = if_less(hue, 6 * spread, hue, hue - 6 * spread)
        for channel in range(3):
            away = hue - (2 * channel) * spread
            away = maximum(away, 0 - away)
            fall = clamp(minimum(away, 6 * spread - away) - spread, 0, spread)
            store_floor(work, i + channel * pitch, (high - fall) * HUE_GAIN)


@helper
def _three(work: Any, at: int) -> Any:
    return load(work, at - 1) + load(work, at) + load(work, at + 1)


@helper
def _sharpen(work: Any, at: int, to: int, height: int, width: int, rest: Any) -> None:
    for x in range(simd.padded(width) - LANES, -1, -LANES):  # Backwards, as the last columns spill into the next row.
        above, here = _three(work, at + x), _three(work, at + width + x)
        for i in range(width + x, (height - 1) * width, width):
            below, value = _three(work, at + i + width), load(work, at + i)
            smooth = floor((above + here + below + 4 * value) * (1 / 13) + 0.5)
            store_floor(work, to + i, (smooth - value) * rest + value)
            above, here = here, below
    for row in range(0, height * width, width):
        work[to + row], work[to + row + width - 1] = work[at + row], work[at + row + width - 1]
    for row in (0, (height - 1) * width):
        _copy(work, at + row, work, to + row, width)


@helper
def _steady(place: float, drift: float) -> int:
    """For how many pixels, up to LANES, a place that moves by `drift` with each keeps its whole part."""
    room = place - int(place) if drift < 0 else int(place) + 1 - place
    return LANES if room > LANES * abs(drift) else max(int(np.ceil(room / max(abs(drift), 1e-30))), 1)


@helper
def _find_runs(step: Any, height: int, width: int, outside: int, runs: Any) -> int:
    """A nearest warp as (to, from) of runs of at most LANES pixels. What lies outside comes from `outside`."""
    count = 0
    m0, m1, m2, m3, m4, m5 = step[INVERSE:FILL]
    for y in range(height):
        row_x, row_y = np.float64(m1) * y + m2 + 0.5, np.float64(m4) * y + m5 + 0.5
        x = filled_to = 0
        while x < width:
            from_x, from_y = np.float64(m0) * x + row_x, np.float64(m3) * x + row_y
            if 0 <= from_x < width and 0 <= from_y < height:
                runs[count, 0], runs[count, 1] = y * width + x, int(from_y) * width + int(from_x)
                x += min(_steady(from_x, m0 - 1.0), _steady(from_y, np.float64(m3)), width - int(from_x))
                count, filled_to = count + 1, 0
                continue
            if x >= filled_to:
                runs[count, 0], runs[count, 1] = y * width + x, outside
                count, filled_to = count + 1, x + LANES
            x += 1
    return count


@helper
def _warp_bilinear(work: Any, at: int, to: int, height: int, width: int, step: Any, fill: Any) -> None:
    m0, m1, m2, m3, m4, m5 = step[INVERSE:FILL]
    filled = step[FILLED] > 0
    for row in range(height):
        y = simd.splat(row)
        for left in range(0, width, LANES):
            x = simd.ramp() + left
            from_x, from_y = m0 * x + (m1 * y + m2), m3 * x + (m4 * y + m5)
            cover = clamp(minimum(from_x + 1, width - from_x), 0, 1) * clamp(minimum(from_y + 1, height - from_y), 0, 1)
            value = simd.bilinear(work, at, height, width, from_x, from_y) * cover
            store(work, to + row * width + left, (value - fill) * cover + fill if filled else value)


@helper
def _map_levels(work: Any, at: int, pitch: int, pixels: int, kind: int, amount: Any, rest: Any) -> None:
    end = at + 2 * pitch + pixels
    if kind == Kind.POSTERIZE:
        planes, kept = work[at:end], np.uint8(0xFF00 >> int(amount))
        for i in range(len(planes)):
            planes[i] &= kept
    elif kind == Kind.SOLARIZE:
        for i in range(at, end, LANES):
            value = load(work, i)
            store_floor(work, i, if_less(value, amount, value, 255 - value))
    else:
        other = _mean_grey(work, at, pitch, pixels) if kind == Kind.CONTRAST else np.float32(0)
        for i in range(at, end, LANES):
            store_floor(work, i, _blend(load(work, i), simd.splat(other), amount, rest))


@kernel
def adjust(frames: Any, table: Any, first: int, length: int, out: Any) -> None:
    """`frames` (N, 3, H, W) start at frame `first` of a batch, whose clips have `length` each and a row of `table`."""
    _, _, height, width = frames.shape
    pixels = height * width
    pitch = simd.padded(pixels) + _MARGIN
    outside = pitch - 2 * LANES
    work = np.zeros(6 * pitch + _MARGIN, np.uint8)
    counts, levels = np.empty((4, 256), np.int32), np.empty(256, np.uint8)
    runs, run_counts = np.empty((table.shape[1], pixels, 2), np.uint32), np.empty(table.shape[1], np.int64)
    for n in range(len(frames)):
        at, to = _MARGIN, _MARGIN + 3 * pitch
        for channel in range(3):
            _copy(frames, (3 * n + channel) * pixels, work, at + channel * pitch, pixels)
        for place in range(table.shape[1]):
            step = table[(first + n) // length, place]
            kind, amount, rest = int(step[KIND]), step[AMOUNT], step[REST]
            if kind == Kind.IDENTITY or (kind == Kind.SHARPNESS and min(height, width) < 3):
                continue
            if kind <= Kind.CONTRAST:
                _map_levels(work, at, pitch, pixels, kind, amount, rest)
            elif kind == Kind.SATURATION:
                _saturate(work, at, pitch, pixels, amount, rest)
            elif kind == Kind.HUE:
                _turn_hue(work, at, pitch, pixels, amount)
            else:
                if kind == Kind.NEAREST and (n == 0 or (first + n) % length == 0):
                    run_counts[place] = _find_runs(step, height, width, outside, runs[place])
                for channel in range(3):
                    plane, target = at + channel * pitch, to + channel * pitch
                    if kind == Kind.AUTOCONTRAST:
                        _autocontrast(work, plane, pixels)
                    elif kind == Kind.EQUALIZE:
                        _equalize(work, plane, pixels, counts, levels)
                    elif kind == Kind.SHARPNESS:
                        _sharpen(work, plane, target, height, width, rest)
                    elif kind == Kind.BILINEAR:
                        _warp_bilinear(work, plane, target, height, width, step, step[FILL + channel])
                    else:
                        store(work, plane + outside, simd.splat(step[FILL + channel]))
                        for run in range(run_counts[place]):  # Each is copied too long, and the next overwrites that.
                            simd.move(work, plane + runs[place, run, 1], work, target + runs[place, run, 0])
                if kind >= Kind.SHARPNESS:
                    at, to = to, at
        for channel in range(3):
            _copy(work, at + channel * pitch, out, (3 * n + channel) * pixels, pixels)
