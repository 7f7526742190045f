"""Telling tars from other bytes, and expanding compressed ones within a limit."""

import io
import tarfile
from collections.abc import Iterator
from typing import IO

from streamvid.errors import ShardError, StreamvidError
from streamvid.storage.remote import Reader
from streamvid.storage.retrying import Fault

# Videos hardly compress. So past its first FREE_BYTES, a file may grow only this many times.
MAX_GROWTH, FREE_BYTES = 100, 1 << 27
_CHUNK = 1 << 20
_LAYERS = 2  # A server may compress a compressed tar again.
_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}
_PACKAGES = {"zstd": "backports.zstd", "lz4": "lz4"}


def is_tar(start: bytes) -> bool:
    """Whether a file that starts so has a valid first header."""
    try:
        tarfile.TarInfo.frombuf(start[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def compression_of(start: bytes) -> str | None:
    """By content, since names often lie."""
    kind = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
    return None if kind is None or is_tar(start) else kind


def _decompressed(kind: str, start: bytes, rest: IO[bytes], name: str) -> IO[bytes]:
    from fsspec.compression import compr

    if kind not in compr:
        raise ShardError(f"{name} is compressed with {kind}. Run: pip install {_PACKAGES.get(kind, kind)}")
    head = io.BytesIO(start)
    return compr[kind](io.BufferedReader(Reader(lambda size: head.read(size) or rest.read(size))), mode="rb")


def expanded(stream: IO[bytes], name: str, max_bytes: int) -> Iterator[bytes]:
    """A stream's content in chunks, decompressed if need be. At most `max_bytes` are taken from it."""
    taken = given = 0

    def take(size: int) -> bytes:
        nonlocal taken
        taken += len(data := stream.read(size))
        if taken > max_bytes:
            raise ShardError(f"{name} is over the limit of {max_bytes:,} bytes.")
        return data

    content: IO[bytes] = io.BufferedReader(Reader(take))
    try:
        chunk = content.read(tarfile.BLOCKSIZE)
        for _ in range(_LAYERS):
            if kind := compression_of(chunk):
                content = _decompressed(kind, chunk, content, name)
                chunk = content.read(tarfile.BLOCKSIZE)
        while chunk:
            if (given := given + len(chunk)) > FREE_BYTES + MAX_GROWTH * taken:
                raise ShardError(
                    f"{name} expands more than {MAX_GROWTH} times, which is the limit. "
                    "If it does hold videos, decompress it yourself."
                )
            yield chunk
            chunk = content.read(_CHUNK)
    except (Fault, StreamvidError):
        raise
    except Exception:  # Each decompressor has errors of its own.
        raise ShardError(f"{name} is compressed, and is cut short or damaged. Copy it again.") from None
