"""Moving vectors to and from memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamvid._kernels.jit import allocating_helper, helper
from streamvid._kernels.simd.vector import (
    FLOATS,
    I32,
    INTS,
    LANES,
    VECTOR,
    clamp,
    floor,
    lanewise,
    llvm,
    minimum,
    repeat,
    shuffle,
)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = (
        array
        if isinstance(array_type, types.CPointer)
        else context.make_array(array_type)(context, builder, array).data
    )
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _stored_type(array: Any) -> Any:
    return FLOATS if array.dtype == types.float32 else ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES)


def _widen(builder: Any, vector: Any) -> Any:
    return vector if vector.type == FLOATS else builder.uitofp(vector, FLOATS)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """16 elements of a float32, uint8 or uint16 array."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _widen(
            builder, builder.load(_pointer(context, builder, array, args[0], args[1], _stored_type(array)), align=1)
        )

    return VECTOR(array, types.intp), generate


def _saturated(builder: Any, vector: Any) -> Any:
    """The lanes clamped to 0..255 and rounded down, as integers. NaN becomes 0."""
    for comparison, limit in (">", FLOATS(0.0)), ("<", FLOATS(255.0)):
        vector = builder.select(builder.fcmp_ordered(comparison, vector, limit), vector, limit)
    return builder.fptosi(vector, INTS)


def _narrow(builder: Any, vector: Any, kind: Any) -> Any:
    if kind == FLOATS:
        return vector
    return builder.trunc(_saturated(builder, builder.fadd(vector, FLOATS(0.5))), kind)


def _quickly_narrowed(builder: Any, vector: Any, kind: Any) -> Any:
    whole = llvm(builder, "smax.v16i32", INTS, builder.fptosi(vector, INTS), INTS(0))
    return builder.trunc(llvm(builder, "smin.v16i32", INTS, whole, INTS(255)), kind)


def _quickly_rounded(builder: Any, vector: Any, kind: Any) -> Any:
    return vector if kind == FLOATS else _quickly_narrowed(builder, builder.fadd(vector, FLOATS(0.5)), kind)


def _storing(array: Any, vector: Any, convert: Callable[[Any, Any, Any], Any]) -> Any:
    """The signature and code of an intrinsic that writes `convert(builder, vector, the array's vector type)`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = convert(builder, args[2], _stored_type(array))
        builder.store(value, _pointer(context, builder, array, args[0], args[1], value.type), align=1)

    return types.void(array, types.intp, vector), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write 16 elements. Into a uint8 array they are rounded and saturated."""
    return _storing(array, vector, _narrow)


@intrinsic
def store_floor(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write 16 bytes, rounded down and saturated. It is quicker than `store`, but the lanes must fit an int32."""
    return _storing(array, vector, _quickly_narrowed)


@intrinsic
def store_finite(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Like `store`, and quicker for bytes, whose lanes must fit an int32."""
    return _storing(array, vector, _quickly_rounded)


@intrinsic
def store_offsets(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Keep whole numbers in a float32 array for `gather_pairs_at`, which alone can read them."""
    return _storing(array, vector, lambda builder, offsets, _: builder.fptosi(offsets, INTS))


@intrinsic
def stream(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write one whole cache line of a float32 array, without reading it first or keeping it. Call `fence` after."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        write = builder.store(args[2], _pointer(context, builder, array, args[0], args[1], FLOATS), align=64)
        write.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.void(array, types.intp, vector), generate


@intrinsic
def fence(_: Any) -> Any:
    """Let other threads see what was streamed."""

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def move(_: Any, source: Any, index: Any, target: Any, to: Any) -> Any:
    """Copy 16 elements as they are."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = _stored_type(source)
        values = builder.load(_pointer(context, builder, source, args[0], args[1], kind), align=1)
        builder.store(values, _pointer(context, builder, target, args[2], args[3], kind), align=1)

    return types.void(source, types.intp, target, types.intp), generate


@intrinsic
def _element(_: Any, array: Any, index: Any) -> Any:
    """A pointer to one element."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _pointer(context, builder, array, args[0], args[1], context.get_data_type(array.dtype))

    return types.CPointer(array.dtype)(array, types.intp), generate


@helper
def element(array: Any, index: int) -> Any:
    return _element(array, index)[0]


@intrinsic
def bytes_at(_: Any, address: Any) -> Any:
    """Memory that no array wraps, to be used like a uint8 array."""
    pointer = types.CPointer(types.uint8)
    return pointer(types.intp), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an element's cache line in, to be written."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        llvm(builder, "prefetch.p0", ir.VoidType(), address, I32(1), I32(3), I32(1))

    return types.void(array, types.intp), generate


@intrinsic
def pack_bytes(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Three values, saturated and rounded down, as three bytes of each lane. The result is only for moving about."""

    def emit(builder: Any, *vectors: Any) -> Any:
        parts = [builder.shl(_saturated(builder, vector), INTS(8 * k)) for k, vector in enumerate(vectors)]
        return builder.bitcast(functools.reduce(builder.or_, parts), FLOATS)

    return VECTOR(a, b, c), lanewise(emit)


@intrinsic
def unpack_byte(_: Any, packed: Any, number: Any) -> Any:
    """One of the three values of `pack_bytes`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        shift = repeat(builder, builder.mul(builder.trunc(args[1], I32), I32(8)))
        return builder.sitofp(builder.and_(builder.lshr(builder.bitcast(args[0], INTS), shift), INTS(255)), FLOATS)

    return VECTOR(packed, types.intp), generate


@intrinsic
def store_packed(_: Any, array: Any, index: Any, step: Any, packed: Any) -> Any:
    """Write the three values of `pack_bytes` to a uint8 array, `step` elements apart."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, every = _stored_type(array), builder.bitcast(args[3], ir.VectorType(ir.IntType(8), 4 * LANES))
        # Bytes are sorted within each four lanes, and then words across them, as processors can do it.
        every = shuffle(builder, every, every, [i & ~15 | i % 4 * 4 | i // 4 % 4 for i in range(4 * LANES)])
        words = llvm(builder, "arithmetic.fence.v16f32", FLOATS, builder.bitcast(every, FLOATS))
        for k in range(3):
            to = builder.add(args[1], builder.mul(args[2], args[2].type(k)))
            value = builder.bitcast(shuffle(builder, words, words, range(k, LANES, 4)), kind)
            builder.store(value, _pointer(context, builder, array, args[0], to, kind), align=1)

    return types.void(array, types.intp, types.intp, packed), generate


def _first_lanes(builder: Any, count: Any) -> Any:
    """A mask of the lanes below `count`."""
    limit = repeat(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", ir.Constant(INTS, list(range(LANES))), limit)


def _masked(name: str, kind: Any) -> str:
    return f"masked.{name}.v{LANES}{'f32' if kind == FLOATS else kind.element}.p0"


@intrinsic
def _load_masked(_: Any, array: Any, index: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, mask = _stored_type(array), _first_lanes(builder, args[2])
        address = _pointer(context, builder, array, args[0], args[1], kind)
        return _widen(builder, llvm(builder, _masked("load", kind), kind, address, I32(1), mask, kind(None)))

    return VECTOR(array, types.intp, types.intp), generate


@intrinsic
def _store_masked(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, mask = _stored_type(array), _first_lanes(builder, args[3])
        address = _pointer(context, builder, array, args[0], args[1], kind)
        llvm(builder, _masked("store", kind), ir.VoidType(), _narrow(builder, args[2], kind), address, I32(1), mask)

    return types.void(array, types.intp, vector, types.intp), generate


@helper
def load_some(array: Any, index: int, count: int) -> Any:
    """Like `load`, but reads at most `count` elements. The other lanes are 0."""
    return load(array, index) if count >= LANES else _load_masked(array, index, count)


@helper
def load_grey(frames: Any, index: int, channels: int, plane: int, count: int) -> Any:
    """Like `load_some`, but of the luma if there are three channels, `plane` elements apart."""
    value = load_some(frames, index, count)
    if channels == 3:
        green, blue = load_some(frames, index + plane, count), load_some(frames, index + 2 * plane, count)
        return 0.299 * value + 0.587 * green + 0.114 * blue
    return value


@helper
def store_some(array: Any, index: int, vector: Any, count: int) -> None:
    """Like `store`, but writes at most `count` elements."""
    if count >= LANES:
        store(array, index, vector)
    else:
        _store_masked(array, index, vector, count)


def _gathered(context: Any, builder: Any, array_type: Any, array: Any, start: Any, offsets: Any) -> Any:
    """Two vectors: the elements at 16 int32 `offsets` in memory, and those after them."""
    element, pair = _stored_type(array_type).element, ir.IntType(2 * array_type.dtype.bitwidth)
    base = _pointer(context, builder, array_type, array, start, element)
    # Floats are loaded in an order that lets a processor part them within each four lanes, which is quicker.
    is_float = element == FLOATS.element
    order = sorted(range(LANES), key=lambda lane: is_float and lane & 2)
    pairs = ir.Constant(ir.VectorType(pair, LANES), None)
    for i, lane in enumerate(order):
        address = builder.bitcast(
            builder.gep(base, [builder.load(builder.gep(offsets, [I32(lane)]))]), pair.as_pointer()
        )
        pairs = builder.insert_element(pairs, builder.load(address, align=1), I32(i))
    both = builder.bitcast(pairs, ir.VectorType(element, 2 * LANES))
    if is_float:
        both = llvm(builder, "arithmetic.fence.v32f32", both.type, both)
    places = [2 * order.index(lane) for lane in range(LANES)]
    halves = [_widen(builder, shuffle(builder, both, both, [place + k for place in places])) for k in (0, 1)]
    return context.make_tuple(builder, types.UniTuple(VECTOR, 2), halves)


@intrinsic
def gather_pairs(_: Any, array: Any, start: Any, stride: Any, rows: Any, columns: Any) -> Any:
    """The elements at `start + rows * stride + columns`, and the elements after them, as two vectors."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        row_starts = builder.mul(builder.fptosi(args[3], INTS), repeat(builder, builder.trunc(args[2], I32)))
        offsets = cgutils.alloca_once_value(builder, builder.add(row_starts, builder.fptosi(args[4], INTS)))
        return _gathered(context, builder, array, args[0], args[1], builder.bitcast(offsets, I32.as_pointer()))

    return types.UniTuple(VECTOR, 2)(array, types.intp, types.intp, rows, columns), generate


@intrinsic
def gather_pairs_at(_: Any, array: Any, start: Any, offsets: Any, index: Any) -> Any:
    """Like `gather_pairs`, at offsets that were stored a while ago, so that the loads need not wait for them."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _gathered(
            context, builder, array, args[0], args[1], _pointer(context, builder, offsets, args[2], args[3], I32)
        )

    return types.UniTuple(VECTOR, 2)(array, types.intp, offsets, types.intp), generate


@helper
def bilinear(array: Any, start: int, height: int, width: int, x: Any, y: Any) -> Any:
    """Sample the image that begins at `start`, repeating its border. It must be at least 2 pixels wide."""
    x, y = clamp(x, 0, width - 1), clamp(y, 0, height - 1)
    column, row = minimum(floor(x), width - 2), minimum(floor(y), max(height - 2, 0))
    a, b = gather_pairs(array, start, width, row, column)
    c, d = gather_pairs(array, start + (width if height > 1 else 0), width, row, column)
    top, bottom = a + (b - a) * (x - column), c + (d - c) * (x - column)
    return top + (bottom - top) * (y - row)


def _butterflies(builder: Any, rows: list[Any]) -> list[Any]:
    for bit in (1, 2, 4, 8):
        low = [i - bit + LANES if i & bit else i for i in range(LANES)]
        for r in (r for r in range(LANES) if not r & bit):
            a, b = rows[r], rows[r + bit]
            rows[r], rows[r + bit] = shuffle(builder, a, b, low), shuffle(builder, a, b, [i + bit for i in low])
    return rows


def _transposed_quarter(builder: Any, read: Any, top: int, left: int) -> list[Any]:
    """8x8 values. The loads cross the halves of a register, so that no shuffle has to."""
    rows = []
    for column in left, left + 4:
        halves = ([read(top + i + below, column, 4) for below in (0, 4)] for i in range(4))
        a, b, c, d = (shuffle(builder, upper, lower, range(8)) for upper, lower in halves)
        for pairs in (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15):
            upper, lower = shuffle(builder, a, b, pairs), shuffle(builder, c, d, pairs)
            rows += [shuffle(builder, upper, lower, [k + i for i in (0, 1, 8, 9, 4, 5, 12, 13)]) for k in (0, 2)]
    return rows


@intrinsic
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, to_stride: Any) -> Any:
    """Transpose a 16x16 block of float32, whose rows lie `stride` apart, into rows `to_stride` apart."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def place(kind: Any, block: Any, row: int, column: int, lanes: int) -> Any:
            array, first, step = block
            index = builder.add(builder.add(first, step.type(column)), builder.mul(step, step.type(row)))
            return _pointer(context, builder, kind, array, index, ir.VectorType(ir.FloatType(), lanes))

        def read(row: int, column: int, lanes: int) -> Any:
            return builder.load(place(source, args[:3], row, column, lanes), align=1)

        def write(rows: list[Any], top: int, left: int) -> None:
            for i, value in enumerate(rows):
                builder.store(value, place(target, args[3:], top + i, left, len(rows)), align=1)

        if "+avx512f" in context.codegen().magic_tuple()[2]:
            write(_butterflies(builder, [read(i, 0, LANES) for i in range(LANES)]), 0, 0)
            return
        # Narrower registers hold a quarter at a time. Those that swap places are both read first.
        for corners in [(0, 0)], [(8, 8)], [(0, 8), (8, 0)]:
            quarters = [_transposed_quarter(builder, read, top, left) for top, left in corners]
            for (top, left), rows in zip(corners, quarters, strict=True):
                write(rows, left, top)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@helper
def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return (count + LANES - 1) // LANES * LANES


@allocating_helper
def scratch(count: int) -> Any:
    """Zeroed float32 memory that starts on a cache line, so that no vector straddles two."""
    memory = np.zeros(count + LANES, np.float32)
    return memory[(LANES - np.intp(memory.ctypes.data) // 4) % LANES :]
