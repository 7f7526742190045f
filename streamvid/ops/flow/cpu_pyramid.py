"""Numba kernels that make the levels of the pyramid, and carry flow from one to the next."""

from typing import Any

from streamvid._kernels import simd
from streamvid._kernels.jit import helper, kernel
from streamvid._kernels.simd import LANES, load, load_some, store, store_some


@helper
def repeat_ends(memory: Any, row: int, width: int) -> None:
    """Repeat the end pixels of the row that starts at `row`, for one vector each way."""
    store(memory, row - LANES, simd.splat(simd.element(memory, row)))
    store(memory, row + width, simd.splat(simd.element(memory, row + width - 1)))


@kernel
def grey(frames: Any, out: Any, slot: int) -> None:
    count, channels, height, width = frames.shape
    size = height * width
    for n in range(count):
        for i in range(0, size, LANES):
            value = simd.load_grey(frames, n * channels * size + i, channels, size, size - i)
            store_some(out, (2 * n + slot) * size + i, value, size - i)


@helper
def _smoothed(row: Any, at: int) -> Any:
    return load(row, at - 1) + 2 * load(row, at) + load(row, at + 1)


@kernel
def halve(images: Any, out: Any) -> None:
    height, width = images.shape[2:]
    new_height, new_width = out.shape[2:]
    row = simd.scratch(width + 5 * LANES)
    for plane in range(2 * len(images)):
        for y in range(new_height):
            top = plane * height
            a, b = (top + max(2 * y - 1, 0)) * width, (top + 2 * y) * width
            c, d = (top + min(2 * y + 1, height - 1)) * width, (top + min(2 * y + 2, height - 1)) * width
            for x in range(0, width, LANES):
                outer = load_some(images, a + x, width - x) + load_some(images, d + x, width - x)
                inner = load_some(images, b + x, width - x) + load_some(images, c + x, width - x)
                store(row, LANES + x, outer + 3 * inner)
            repeat_ends(row, LANES, width)
            for x in range(0, new_width, LANES):
                value = simd.pair_sums(_smoothed(row, LANES + 2 * x), _smoothed(row, 2 * LANES + 2 * x)) * (1 / 64)
                store_some(out, (plane * new_height + y) * new_width + x, value, new_width - x)


@kernel
def double(flow: Any, out: Any) -> None:
    height, width = flow.shape[2:]
    new_height, new_width = out.shape[2:]
    row = simd.scratch(width + 3 * LANES)
    for plane in range(2 * len(flow)):
        for y in range(new_height):
            near = (plane * height + y // 2) * width
            far = (plane * height + min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1)) * width
            for x in range(0, width, LANES):
                store(row, LANES + x, 3 * load_some(flow, near + x, width - x) + load_some(flow, far + x, width - x))
            repeat_ends(row, LANES, width)
            for x in range(0, new_width, LANES):
                at = LANES + x // 2
                value = simd.interleave(3 * load(row, at) + load(row, at - 1), 3 * load(row, at) + load(row, at + 1))
                store_some(out, (plane * new_height + y) * new_width + x, value * (2 / 16), new_width - x)
