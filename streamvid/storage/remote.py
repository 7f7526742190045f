"""A file that is not on this machine. Each kind of store makes single tries, and this class repeats them."""

import contextlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from streamvid.errors import StreamvidError
from streamvid.storage.names import public_name
from streamvid.storage.retrying import Fault, Host, Refusal, Result, host_of, retried

START_BYTES = 1024  # Of a file, which are read afresh when it is opened.
Read = Callable[[int], bytes]


class Facts(NamedTuple):
    size: int | None
    version: str  # Changes when the file does. Empty if the store gives none.
    start: bytes
    ranges: bool = True
    limited: bool = False  # Whether the store has a quota of requests.


class RangeIgnored(StreamvidError):
    """A source that was asked for a range offers only the whole file."""


class Reader(io.RawIOBase):
    """A function that reads, as a file."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True, repr=False)
class Remote(ABC):
    """Its public methods raise StorageError, with no credentials in it."""

    url: str
    timeout_seconds: float
    retries: int
    options: Mapping[str, Any]

    @abstractmethod
    def _facts(self) -> Facts: ...

    @abstractmethod
    def _stream(self) -> contextlib.AbstractContextManager[Read]: ...

    def _read(self, start: int, stop: int, *, skip: bool) -> bytes:
        """The range, or some first part of it."""
        raise RangeIgnored

    def _glob(self) -> list[str]:
        raise Refusal("cannot be listed. Name its shards, as in <000..099>.tar")

    def _is_folder(self) -> bool:
        return False

    def _fault(self, error: Exception) -> Fault:
        """What an error of the driver's means."""
        return Fault(type(error).__name__)

    @property
    def host(self) -> Host:
        return host_of(self.url)

    def _tried(self, request: Callable[..., Result], *args: Any, **options: Any) -> Result:
        try:
            return request(*args, **options)
        except (Fault, StreamvidError):
            raise
        except Exception as error:  # Each driver has errors of its own, and their messages repeat the URL.
            fault = self._fault(error)
        raise fault

    def _retried(self, request: Callable[..., Result], *args: Any, **options: Any) -> Result:
        return retried(lambda: self._tried(request, *args, **options), public_name(self.url), self.host, self.retries)

    def facts(self) -> Facts:
        return self._retried(self._facts)

    def read(self, start: int, stop: int, *, skip: bool = True) -> bytes:
        """If the server sends the whole file, it is read up to `stop` or, without `skip`, RangeIgnored is raised."""

        def some(first: int) -> bytes:
            if not (data := self._read(first, stop, skip=skip)):
                raise Fault("an empty reply")
            return data[: stop - first]

        parts = []
        while start < stop:  # A server may cap its ranges, which is no fault.
            parts.append(self._retried(some, start))
            start += len(parts[-1])
        return b"".join(parts)

    def download(self, take: Callable[[IO[bytes]], Result]) -> Result:
        """Hand `take` the whole file. After a fault, it is called again from the start."""

        def request() -> Result:
            with self._stream() as read:
                return take(io.BufferedReader(Reader(lambda size: self._tried(read, size)), 1 << 16))

        return self._retried(request)

    def glob(self) -> list[str]:
        """The files that this URL matches, spelled as it is."""
        return self._retried(self._glob)

    def pinned(self, commits: dict[tuple[str, str], str]) -> str:
        """This URL, fixed to the store's present version if it has versions. `commits` holds those known already."""
        return self.url

    def is_folder(self) -> bool:
        return self._retried(self._is_folder)
