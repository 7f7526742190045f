"""The vector type, and its arithmetic."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamvid._kernels.jit import helper

LANES = 16

I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(I32, LANES)
_DEALT = [*range(0, LANES, 2), *range(1, LANES, 2)]


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, FLOATS)


VECTOR = _VectorType()


def shuffle(builder: Any, a: Any, b: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), order))


def repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), None), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == VECTOR else repeat(builder, context.cast(builder, value, kind, types.float32))


def llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


def lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generator for `emit(builder, *vectors)`, whose arguments may be numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return generate


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: VECTOR if VECTOR in (a, b) else None)
    generate = lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operands in [(VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR)]:
        lower_builtin(function, *operands)(generate)


for _name, _instruction in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return VECTOR(value), lanewise(lambda _, vector: vector)


@intrinsic
def ramp(_: Any) -> Any:
    """0, 1, ... 15."""
    return VECTOR(), lambda *_: ir.Constant(FLOATS, [float(lane) for lane in range(LANES)])


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return VECTOR(a), lanewise(lambda builder, a: llvm(builder, "sqrt.v16f32", FLOATS, a))


@intrinsic
def floor(_: Any, a: Any) -> Any:
    return VECTOR(a), lanewise(lambda builder, a: llvm(builder, "floor.v16f32", FLOATS, a))


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, and `otherwise` in the rest, those with NaN included."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return VECTOR(a, b, then, otherwise), lanewise(emit)


@intrinsic
def all_less(_: Any, a: Any, b: Any) -> Any:
    """Whether a < b in every lane."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
        return builder.icmp_unsigned("==", bits, bits.type(-1))

    return types.boolean(a, b), lanewise(emit)


@helper
def minimum(a: Any, b: Any) -> Any:
    return if_less(a, b, a, b)


@helper
def maximum(a: Any, b: Any) -> Any:
    return if_less(b, a, a, b)


@helper
def clamp(a: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so a clamped coordinate is always safe to gather from."""
    return minimum(maximum(a, low), high)


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes, added in the same order on every machine."""

    def emit(builder: Any, a: Any) -> Any:
        for half in (8, 4, 2, 1):
            a = builder.fadd(*(shuffle(builder, a, a, range(start, start + half)) for start in (0, half)))
        return builder.extract_element(a, I32(0))

    return types.float32(a), lanewise(emit)


@intrinsic
def lane(_: Any, a: Any, index: Any) -> Any:
    return types.float32(a, types.intp), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def reverse(_: Any, a: Any) -> Any:
    return VECTOR(a), lanewise(lambda builder, a: shuffle(builder, a, a, reversed(range(LANES))))


@intrinsic
def deal(_: Any, a: Any) -> Any:
    """The even lanes and then the odd ones. With AVX2, half of the neighbours of such a vector cost no shuffle."""
    return VECTOR(a), lanewise(lambda builder, a: shuffle(builder, a, a, _DEALT))


@intrinsic
def undeal(_: Any, a: Any) -> Any:
    return VECTOR(a), lanewise(lambda builder, a: shuffle(builder, a, a, map(_DEALT.index, range(LANES))))


@intrinsic
def left_neighbours(_: Any, previous: Any, a: Any) -> Any:
    """The elements one place before those of `a`, in a row of dealt vectors where `previous` precedes it."""
    order = [15, *range(24, 31), *range(16, 24)]
    return VECTOR(previous, a), lanewise(lambda builder, p, a: shuffle(builder, p, a, order))


@intrinsic
def right_neighbours(_: Any, a: Any, following: Any) -> Any:
    """The elements one place after those of `a`, in a row of dealt vectors where `following` comes next."""
    order = [*range(8, 16), *range(1, 8), 16]
    return VECTOR(a, following), lanewise(lambda builder, a, f: shuffle(builder, a, f, order))


@intrinsic
def pair_sums(_: Any, a: Any, following: Any) -> Any:
    """The sums of lanes 0 and 1, 2 and 3 and so on, through `a` and then `following`."""

    def emit(builder: Any, a: Any, following: Any) -> Any:
        return builder.fadd(*(shuffle(builder, a, following, range(k, 2 * LANES, 2)) for k in (0, 1)))

    return VECTOR(a, following), lanewise(emit)


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Any:
    """Lane 0 of `a`, lane 0 of `b`, lane 1 of `a` and so on, through the first halves of both."""
    order = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
    return VECTOR(a, b), lanewise(lambda builder, a, b: shuffle(builder, a, b, order))
