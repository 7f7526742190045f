"""The errors that bad input raises. Their messages are written for the user."""


class StreamvidError(Exception):
    """Base of the errors that name a file, a cause and a remedy."""


class InputError(StreamvidError, ValueError):
    """An argument, a folder or a label file cannot be used as it is."""


class ShardError(StreamvidError):
    """A shard is missing, damaged, or does not belong with the others."""


class StorageError(ShardError):
    """A shard cannot be reached, whatever it holds."""


class VideoError(StreamvidError):
    """A video cannot be decoded."""


class StateError(StreamvidError):
    """A saved loader state or checkpoint does not fit what it is loaded into."""


def require_positive(**values: int) -> None:
    """Raise InputError unless every named value is a whole number of at least 1."""
    for name, value in values.items():
        if not hasattr(value, "__index__") or value < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
