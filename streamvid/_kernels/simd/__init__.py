"""A vector of 16 float32 lanes for Numba kernels.

Numba's auto-vectoriser gives up on stencils that update in place, on gathers and on transposes. With this
type a kernel states its vectors itself, and LLVM maps them to AVX-512, AVX2 or NEON. The operators
`+ - * /` work on vectors and numbers alike.

Memory is addressed by the flat element index of a C-contiguous array, and is not bounds-checked.
"""

from streamvid._kernels.simd.memory import (
    bilinear,
    bytes_at,
    element,
    gather_pairs,
    load,
    load_grey,
    load_some,
    pack_bytes,
    padded,
    prefetch,
    scratch,
    store,
    store_packed,
    store_some,
    transpose,
    unpack_byte,
)
from streamvid._kernels.simd.vector import (
    LANES,
    all_less,
    clamp,
    floor,
    if_less,
    lane,
    left_neighbours,
    maximum,
    minimum,
    pair_sums,
    ramp,
    reverse,
    right_neighbours,
    splat,
    sqrt,
    total,
)

__all__ = [
    "LANES",
    "all_less",
    "bilinear",
    "bytes_at",
    "clamp",
    "element",
    "floor",
    "gather_pairs",
    "if_less",
    "lane",
    "left_neighbours",
    "load",
    "load_grey",
    "load_some",
    "maximum",
    "minimum",
    "pack_bytes",
    "padded",
    "pair_sums",
    "prefetch",
    "ramp",
    "reverse",
    "right_neighbours",
    "scratch",
    "splat",
    "sqrt",
    "store",
    "store_packed",
    "store_some",
    "total",
    "transpose",
    "unpack_byte",
]
