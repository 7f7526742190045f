"""Files on S3, GCS and whatever else fsspec has a driver for."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from streamvid.storage.remote import START_BYTES, Facts, Read, Remote
from streamvid.storage.retrying import DENIED, MISSING, Fault, Refusal, status_fault

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_VERSION_FIELDS = ("ETag", "etag", "generation", "xet_hash", "LastModified", "Last-Modified", "mtime", "updated")
# Nothing is ever removed. A forked process shares its parent's event loop with the kernel, so if it collected the
# parent's filesystem, closing those connections would stop the parent from hearing them.
_filesystems: dict[tuple[int, str, float, str], Any] = {}


@functools.cache
def _making(process: int) -> threading.Lock:
    return threading.Lock()


def _s3(kind: Any, options: dict[str, Any], timeout_seconds: float) -> Any:
    """botocore, s3fs and we would each repeat all of the tries below."""
    limits = dict.fromkeys(("connect_timeout", "read_timeout"), timeout_seconds)
    config = {"max_pool_connections": 64, "retries": {"total_max_attempts": 1}, **limits}
    filesystem = kind(**options | {"config_kwargs": config | options.get("config_kwargs", {})})
    filesystem.retries = 1
    return filesystem


async def _raise_if_busy(reply: Any) -> None:
    """gcsfs would drop the reply's `Retry-After`."""
    if reply.status in (408, 429) or reply.status >= 500:
        raise status_fault(reply.status, reply.headers)


def _gcs(options: dict[str, Any], timeout_seconds: float) -> Any:
    import aiohttp
    from gcsfs.core import GCSFileSystem  # Its default subclass uses gRPC, which does not survive a fork.

    timeout = aiohttp.ClientTimeout(sock_connect=timeout_seconds, sock_read=timeout_seconds)
    session = {"raise_for_status": _raise_if_busy, **options.get("session_kwargs", {})}
    filesystem = GCSFileSystem(**{"requests_timeout": timeout, **options, "session_kwargs": session})
    if once := getattr(GCSFileSystem._request, "__wrapped__", None):  # It has no setting for its own retries.
        filesystem._request = functools.partial(once, filesystem)
    return filesystem


def _new_filesystem(url: str, given: Mapping[str, Any], timeout_seconds: float) -> Any:
    import fsspec

    protocol = url.partition(":")[0]
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError):
        extra = _EXTRAS.get(protocol)
        remedy = f"In the checkout run: pip install '.[{extra}]'" if extra else "fsspec has none"
        raise Refusal(f"needs a driver for {protocol}://. {remedy}") from None
    options = {**kind._get_kwargs_from_urls(url), **given, "skip_instance_cache": True}
    if _EXTRAS.get(protocol) == "s3":
        return _s3(kind, options, timeout_seconds)
    return _gcs(options, timeout_seconds) if _EXTRAS.get(protocol) == "gcs" else kind(**options)


class Store(Remote):
    """Its options go to fsspec's filesystem."""

    def _located(self) -> tuple[Any, str]:
        """The filesystem, of which a process keeps one for each bucket and set of options, and the path in it."""
        bucket = "/".join(self.url.split("/", 3)[:3]) + "?" * ("versionId=" in self.url)
        key = os.getpid(), bucket, self.timeout_seconds, repr(self.options)
        with _making(os.getpid()):
            if key not in _filesystems:
                _filesystems[key] = _new_filesystem(self.url, self.options, self.timeout_seconds)
        return _filesystems[key], _filesystems[key]._strip_protocol(self.url)

    def _fault(self, error: Exception) -> Fault:
        reply = getattr(error.__cause__ or error, "response", None)  # botocore's.
        if isinstance(reply, dict) and (status := reply.get("ResponseMetadata", {}).get("HTTPStatusCode")):
            status = 408 if reply.get("Error", {}).get("Code") == "RequestTimeout" else status
            if status >= 404 or not isinstance(error, PermissionError):
                return status_fault(status, reply["ResponseMetadata"].get("HTTPHeaders", {}))
        if isinstance(error, FileNotFoundError):
            return Refusal(MISSING)
        # gcsfs tells of a 403 and a 400 only in words.
        is_forbidden = isinstance(error, PermissionError) or str(error).startswith("Forbidden")
        if is_forbidden or "Credential" in type(error).__name__ or type(error).__name__ == "RefreshError":
            return Refusal(DENIED)
        for status in getattr(error, "status", None), getattr(error, "code", None):
            if isinstance(status, int) and 400 <= status < 600:
                return status_fault(status, {})
        if isinstance(error, ValueError | TypeError) or "Validation" in type(error).__name__:
            return Refusal(
                f"cannot be asked for: its URL, or one of the options, is not valid ({type(error).__name__})"
            )
        return super()._fault(error)

    def _info(self) -> dict[str, Any]:
        filesystem, path = self._located()
        filesystem.invalidate_cache()
        return filesystem.info(path)

    def _facts(self) -> Facts:
        info = self._info()
        if info.get("type") == "directory":
            raise Refusal("is a folder. Name the shards in it, as in FOLDER/*.tar")
        size, version = info.get("size"), "".join(str(info[name]) for name in _VERSION_FIELDS if name in info)
        if size is None or info.get("contentEncoding") == "gzip":  # GCS expands such an object, and ignores ranges.
            return Facts(None, version, b"", ranges=False)
        return Facts(size, version, self.read(0, min(size, START_BYTES)))

    def _read(self, start: int, stop: int, *, skip: bool) -> bytes:
        filesystem, path = self._located()
        data = filesystem.cat_file(path, start=start, end=stop)
        return data[start:stop] if len(data) > stop - start else data  # More than was asked for is the whole file.

    @contextlib.contextmanager
    def _stream(self) -> Iterator[Read]:
        filesystem, path = self._located()
        with filesystem.open(path, "rb", block_size=1 << 24, cache_type="readahead") as file:
            yield file.read

    def _glob(self) -> list[str]:
        filesystem, path = self._located()
        filesystem.invalidate_cache()
        # fsspec would respell `gcs://` as `gs://`, and leave out a host.
        start = self.url.removesuffix(path.lstrip("/"))
        found = [name for name, info in filesystem.glob(path, detail=True).items() if info["type"] != "directory"]
        return [filesystem.unstrip_protocol(name) if start == self.url else start + name.lstrip("/") for name in found]

    def _is_folder(self) -> bool:
        return self._info().get("type") == "directory"
