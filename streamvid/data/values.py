"""Values of any kind, as an array."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

OBJECT = np.dtype(object)
_EXACT_IN_FLOATS = 2**53


def objects(values: Sequence[Any]) -> NDArray[np.object_]:
    """One element for each value, even if they are lists."""
    return np.fromiter(values, object, len(values))


def as_array(given: Any) -> NDArray[Any]:
    """What a user passed or, if it makes no array, one of None, which passes no check."""
    try:
        return np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        return np.array(None)


def as_indices(given: Any, count: int) -> NDArray[Any]:
    """As `as_array`, but a slice chooses among `count` numbers."""
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(given, slice):
            return np.arange(count)[given]
    return as_array(given)


def dtype_of(values: NDArray[np.object_]) -> np.dtype[Any]:
    """The type that holds them all: bool, int64, float64 with NaN for None, or else object."""
    kinds = set(map(type, values))
    if not kinds <= {bool, int, float, type(None)} or kinds <= {type(None)}:
        return OBJECT
    if kinds == {bool}:
        return np.dtype(bool)
    largest = max(abs(value) for value in values if type(value) is int) if int in kinds else 0
    if kinds <= {bool, int}:
        return np.dtype(np.int64) if largest < 2**63 else OBJECT
    return np.dtype(np.float64) if largest <= _EXACT_IN_FLOATS else OBJECT


def examples(values: NDArray[np.object_]) -> list[Any]:
    """A few of the values, for which `dtype_of` gives the same as for all."""
    whole = [value for value in values if type(value) is int]
    return [*dict(zip(map(type, values), values, strict=True)).values(), *([max(whole, key=abs)] if whole else [])]


def typed(values: NDArray[np.object_], others: Iterable[Any] = ()) -> NDArray[Any]:
    """In the type that holds both them and `others`."""
    return values.astype(dtype_of(objects([*values, *others])) if others else dtype_of(values))
