"""Requests to HTTP, S3, GCS and other stores through fsspec, with time-outs and retries."""

import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from streamvid.errors import StorageError

Result = TypeVar("Result")
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
_VERSION_FIELDS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "updated")


def is_url(name: str) -> bool:
    return "://" in name and re.match(r"[a-z][a-z0-9+]+://", name) is not None


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def public_name(name: str) -> str:
    """A URL without its user, password and query, which may hold credentials. A path stays as it is."""
    if not is_url(name):
        return name
    name = name.partition("?")[0].partition("#")[0] if is_http(name) else name
    return re.sub(r"(?<=://)(?:[^/]*:.*|[^/]*)@", "", name, count=1)


def _lasting_cause(error: BaseException) -> str | None:
    """Why trying again would not help, or None if it might."""
    if isinstance(error, FileNotFoundError) and error.__cause__ is not None and is_http(str(error)):
        error = error.__cause__  # fsspec reports every failed HEAD request as a missing file.
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return "does not exist"
    if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in type(error).__name__:
        return "cannot be read: access is denied. Check the credentials"
    if isinstance(status, int) and 400 <= status < 500 and status not in (408, 429):
        return f"cannot be read: HTTP {status}"
    return None


@dataclass(frozen=True, repr=False)
class Remote:
    url: str
    timeout_seconds: float
    retries: int
    options: Mapping[str, Any] = field(default_factory=dict)

    def _filesystem(self) -> tuple[Any, str]:
        """fsspec keeps one instance for each process and set of options, and with it the open connections."""
        import fsspec

        options, protocol = dict(self.options), self.url.partition(":")[0]
        if is_http(self.url):
            from urllib.request import getproxies

            import aiohttp

            timeout = aiohttp.ClientTimeout(sock_connect=self.timeout_seconds, sock_read=self.timeout_seconds)
            # With trust_env, aiohttp looks for a proxy at every request, which doubles its cost.
            client = {"timeout": timeout, "trust_env": protocol in getproxies()}
            options["client_kwargs"] = client | options.get("client_kwargs", {})
            return fsspec.filesystem("http", encoded="?" in self.url, **options), self.url
        if protocol == "s3":
            limits = dict.fromkeys(("connect_timeout", "read_timeout"), self.timeout_seconds)
            options["config_kwargs"] = {"max_pool_connections": 64, **limits, **options.get("config_kwargs", {})}
        elif protocol in ("gs", "gcs"):
            options.setdefault("requests_timeout", self.timeout_seconds)
        try:
            return fsspec.url_to_fs(self.url, **options)
        except (ImportError, ValueError):
            remedy = (
                f"In the checkout run: pip install '.[{_EXTRAS[protocol]}]'"
                if protocol in _EXTRAS
                else "fsspec has none."
            )
            raise StorageError(f"{public_name(self.url)} needs a driver for {protocol}://. {remedy}") from None

    def _attempt(self, request: Callable[[Any, str], Result]) -> Result:
        filesystem, path = self._filesystem()
        for attempt in range(self.retries + 1):
            if attempt:
                time.sleep(min(0.05 * 2**attempt, 10) * random.SystemRandom().uniform(0.5, 1))
            try:
                return request(filesystem, path)
            except Exception as error:  # Each driver has errors of its own, and their messages repeat the URL.
                root = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
                last = f"HTTP {root.status}" if hasattr(root, "status") else type(root).__name__
                if cause := _lasting_cause(error):
                    break
        else:
            cause = f"cannot be read: {self.retries + 1} tries failed, the last with {last}"
        raise StorageError(f"{public_name(self.url)} {cause}.")

    def stat(self) -> tuple[int, str]:
        """The file's size, and a text that changes when the file does."""

        def request(filesystem: Any, path: str) -> dict[str, Any]:
            filesystem.invalidate_cache(path)
            return filesystem.info(path)

        info = self._attempt(request)
        if info.get("size") is None:
            raise StorageError(f"The server does not give the size of {public_name(self.url)}. Use sv.Stages for it.")
        return info["size"], ascii([str(info[name]) for name in _VERSION_FIELDS if name in info])

    def serves_ranges(self) -> bool:
        def request(filesystem: Any, url: str) -> bool:
            headers = {**filesystem.kwargs.get("headers", {}), "Range": "bytes=0-0"}
            with filesystem.open(url, block_size=0, size=1, headers=headers) as reply:
                return bool(reply.r.status == 206)

        return not is_http(self.url) or self._attempt(request)

    def read(self, start: int, stop: int) -> bytes:
        def request(filesystem: Any, path: str) -> bytes:
            data = filesystem.cat_file(path, start=start, end=stop)
            if len(data) != stop - start:
                raise EOFError
            return data

        return self._attempt(request)

    def download(self, size: int, piece: int, take: Callable[[Iterator[bytes]], Result]) -> Result:
        """Hand `take` the whole file in pieces. After a fault, it is called again from the start."""

        def pieces(reply: Any) -> Iterator[bytes]:
            for start in range(0, size, piece):
                data = bytearray()
                while missing := min(piece, size - start) - len(data):
                    if not (more := reply.read(missing)):
                        raise EOFError
                    data += more
                yield bytes(data)

        def request(filesystem: Any, url: str) -> Result:
            with filesystem.open(url, block_size=0, size=size) as reply:
                return take(pieces(reply))

        return self._attempt(request)

    def glob(self) -> list[str]:
        return self._attempt(lambda filesystem, path: [filesystem.unstrip_protocol(p) for p in filesystem.glob(path)])
