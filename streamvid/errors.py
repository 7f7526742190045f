"""The errors that bad input raises, and checks of arguments. Their messages are written for the user."""

import contextlib
import math
import numbers
from collections.abc import Collection, Iterator
from typing import Any


class StreamvidError(Exception):
    """Base of the errors that name a file, a cause and a remedy.

    Example:
        >>> try:
        ...     sv.Dataset("nowhere.tar")
        ... except sv.StreamvidError as error:
        ...     print(error)
        nowhere.tar does not exist.
    """


class InputError(StreamvidError, ValueError):
    """An argument, a folder or a label file cannot be used as it is.

    Example:
        >>> sv.Clip(0)
        Traceback (most recent call last):
        streamvid.errors.InputError: length must be a whole number of at least 1, not 0.
    """


class InputTypeError(InputError, TypeError):
    """An argument is of the wrong type."""


class InputIndexError(InputError, IndexError):
    """A number lies outside a dataset or a video."""


class InputKeyError(InputError, KeyError):
    """A name is not among a batch's outputs or a dataset's columns."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class InputFileError(InputError, FileNotFoundError):
    """A file that an argument names does not exist."""


class ShardError(StreamvidError):
    """A shard is missing, damaged, or does not belong with the others.

    Example:
        >>> sv.Dataset("shards", split="spare")
        Traceback (most recent call last):
        streamvid.errors.ShardError: The shards at ... have no videos in the split 'spare'. ...
    """


class StorageError(ShardError):
    """A shard cannot be reached, whatever it holds."""


class VideoError(StreamvidError):
    """A video cannot be decoded.

    Example:
        >>> _ = Path("text.mp4").write_text("No video.")
        >>> sv.Video("text.mp4")
        Traceback (most recent call last):
        streamvid.errors.VideoError: text.mp4 cannot be decoded: ...
    """


class StateError(StreamvidError):
    """A saved loader state or checkpoint does not fit what it is loaded into, or an iterator is stale.

    Example:
        >>> sv.Loader(sv.Dataset("shards"), sv.Clip(4)).load_state_dict({})
        Traceback (most recent call last):
        streamvid.errors.StateError: This is not a loader state. ...
    """


@contextlib.contextmanager
def naming(video: Any) -> Iterator[None]:
    """Put `video.name` before the errors that only give a cause."""
    try:
        yield
    except VideoError as error:
        raise VideoError(f"{video.name} cannot be decoded: {error}.") from None
    except InputError as error:
        raise type(error)(f"{video.name}: {str(error).rstrip('.')}.") from None


def _shown(value: object) -> str:
    return text if len(text := repr(value)) <= 80 else f"a {type(value).__name__}"


def require_type(kinds: Any, wanted: str, /, **values: object) -> None:
    """Raise InputTypeError unless every named value is of these kinds, which `wanted` puts in words."""
    for name, value in values.items():
        if not isinstance(value, kinds):
            raise InputTypeError(f"{name} must be {wanted}, not {_shown(value)}.")


def require_whole(low: float = -math.inf, /, **values: Any) -> None:
    """Raise InputError unless every named value is a whole number of at least `low`."""
    for name, value in values.items():
        plain = value.item() if getattr(value, "ndim", None) == 0 else value  # Such as a tensor.
        is_whole = isinstance(plain, numbers.Integral)
        if not is_whole or value < low:
            wanted = "a whole number" + (f" of at least {low}" if low > -math.inf else "")
            raise (InputError if is_whole else InputTypeError)(f"{name} must be {wanted}, not {_shown(value)}.")


def require_positive(**values: Any) -> None:
    require_whole(1, **values)


def require_between(low: float, high: float, /, **values: Any) -> None:
    """Raise InputError unless every named value is a number from `low` to `high`."""
    require_type(numbers.Real, "a number", **values)
    for name, value in values.items():
        if not low <= value <= high:
            wanted = f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}"
            raise InputError(f"{name} must be {wanted}, not {value}.")


def require_above_zero(high: float = math.inf, /, **values: Any) -> None:
    """Raise InputError unless every named value is a number above 0 and at most `high`."""
    require_type(numbers.Real, "a number", **values)
    for name, value in values.items():
        if not 0 < value <= high:
            wanted = f"above 0 and at most {high:g}" if high < math.inf else "positive"
            raise InputError(f"{name} must be {wanted}, not {value}.")


def require_one_of(choices: Collection[str], /, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, str) or value not in choices:
            kind = InputError if isinstance(value, str) else InputTypeError
            raise kind(f"{name} must be one of {', '.join(choices)}, not {_shown(value)}.")
