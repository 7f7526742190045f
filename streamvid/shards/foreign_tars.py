"""Walking the headers of another program's tar. No video is read, and no name is used as a path."""

import posixpath
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from streamvid.errors import ShardError
from streamvid.labels.folder import is_video
from streamvid.shards import members
from streamvid.shards.foreign_labels import class_text
from streamvid.shards.format import MAX_RECORD_BYTES, Extent
from streamvid.storage.files import StoredFile
from streamvid.storage.window import Window

_BLOCK = 1 << 16
_MAX_LINKS = 8  # In a chain.


class Member(NamedTuple):
    name: str
    extent: Extent  # Its checksum is known only for fields that are read.
    label: str


class _Headers(Window):
    """tarfile reads an extended header whole, however large it claims to be."""

    _max_skip = 1 << 18  # Smaller videos cost less to fetch than to skip with a new request.

    def read(self, size: int = -1) -> bytes:
        if size > MAX_RECORD_BYTES:
            raise ShardError(f"{self.file.name} has a field over the limit of {MAX_RECORD_BYTES:,} bytes.")
        return super().read(size)


def is_read(field: str, size: int) -> bool:
    return members.is_text(field) or (field.rpartition(".")[2] == "npy" and size <= MAX_RECORD_BYTES)


def _member(window: Window, name: str, field: str, content: tarfile.TarInfo) -> Member:
    window.seek(content.offset_data)
    data = window.read(content.size) if is_read(field, content.size) else b""
    extent = Extent(content.offset_data, content.size, zlib.crc32(data))
    return Member(name, extent, class_text(data) if field.endswith("cls") else "")


def _followed(link: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    """The file that a link leads to within its tar."""
    for _ in range(_MAX_LINKS):
        folder = posixpath.dirname(link.name) if link.issym() else ""
        target = by_name.get(posixpath.normpath(posixpath.join(folder, link.linkname)))
        if target is None or target.isfile():
            return target
        link = target
    return None


def _members(tar: tarfile.TarFile, window: Window, notes: Counter[str]) -> Iterator[tuple[str, str, Member]]:
    named, by_name = [], dict[str, tarfile.TarInfo]()
    for info in tar:
        # A hard link means the latest member of that name, and a symbolic one may point ahead.
        content = _followed(info, by_name) if info.islnk() else info if info.isfile() else None
        by_name[posixpath.normpath(info.name)] = content or info
        if name := members.split_name(info.name):
            named.append((*name, info, content and _member(window, info.name, name[1], content)))
    for key, field, info, member in named:
        if info.issym() and (content := _followed(info, by_name)):
            member = _member(window, info.name, field, content)
        if member:
            yield key, field, member
        elif info.issym() or info.islnk():
            notes[members.LINK] += is_video(info.name) or is_read(field, 0)


def _next_tar(window: Window) -> int | None:
    """Where another tar starts after the zeros that end one, as in a file that `cat` has joined."""
    while chunk := window.read(_BLOCK):
        if rest := chunk.lstrip(b"\0"):
            start = window.seek((window.tell() - len(rest)) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE)
            return start if b"ustar" in window.read(_BLOCK) else None
    return None


def read_tars(file: StoredFile, notes: Counter[str]) -> Iterator[list[tuple[str, str, Member]]]:
    """For each tar in a file, its (key, field, member). What is left out is counted in `notes`."""
    window = _Headers(file, 0, file.size, _BLOCK)
    damaged = ShardError(f"{file.name} is cut short, damaged or not a tar of videos. Copy the shard again.")
    start: int | None = 0
    while start is not None:
        window.seek(start)
        try:
            with tarfile.open(fileobj=window, mode="r:") as tar:
                yield list(_members(tar, window, notes))
        except tarfile.TarError:
            raise damaged from None
        # tarfile takes the end of the file, or a damaged header, for the end of the archive.
        window.seek(tar.offset)
        if window.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise damaged
        if not tar.offset:
            if file.size > tarfile.RECORDSIZE or any(window.read()):  # It is a copy whose start never came.
                raise damaged
            notes[members.EMPTY] += 1
        start = _next_tar(window)
