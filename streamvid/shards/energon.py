"""Energon's split file, which gives the splits of the shards below its folder."""

import dataclasses
import os
import re
from pathlib import Path
from typing import NamedTuple

from streamvid.errors import ShardError, StorageError
from streamvid.labels.naming import UNUSED, SplitNames
from streamvid.shards.index import Index
from streamvid.storage import patterns
from streamvid.storage.files import Storage, StoredFile
from streamvid.storage.names import Command, is_http, is_url, names_a_tar, public_name, split_query
from streamvid.storage.retrying import MissingError, RefusedError

_FOLDER, _ENDINGS = ".nv-meta", (".yaml", ".json")
_MAX_SPLIT_FILE_BYTES = 1 << 24
_REMOTE_LEVELS = 2  # Of folders above a remote shard in which a split file is looked for.

Parts = tuple[str, ...]


def parts_of(url: str) -> Parts:
    """A path in parts, of which the first is the root or the host."""
    if not is_url(url):
        return tuple(Path(os.path.abspath(url)).as_posix().split("/"))  # noqa: PTH100  (Links keep their names.)
    protocol, _, path = split_query(url)[0].partition("://")
    host, *rest = path.split("/")
    return f"{protocol}://{host}", *rest


class _SplitFile(NamedTuple):
    splits: dict[str, str]  # By a shard's path below the dataset's folder.
    excluded: set[str]  # Such paths, and `path/key` for single samples.


def _parse_split_file(text: bytes, shown: str) -> _SplitFile:
    import yaml  # type: ignore[import-untyped]

    try:
        fields = yaml.safe_load(text)
        splits: dict[str, str] = {}
        # A shard that is listed twice is not trained on.
        for part, listed in sorted(fields["split_parts"].items(), key=lambda item: item[0] != "train"):
            for pattern in listed or ():
                splits |= dict.fromkeys(patterns.expand_braces(pattern), SplitNames().exactly(part) or part)
        excluded = {name for pattern in fields.get("exclude") or () for name in patterns.expand_braces(pattern)}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        raise ShardError(f"{shown} must map split_parts to lists of shards. Mend or remove it.") from None
    return _SplitFile({name.removeprefix("./"): split for name, split in splits.items()}, excluded)


def _means_absent(error: StorageError, folder: Parts, ending: str, shard: StoredFile, storage: Storage) -> bool:
    """Stores answer for a missing file in many ways, so a failure is compared with that for a name that none has."""
    if isinstance(error, MissingError):
        return True
    is_refused = isinstance(error, RefusedError)
    place = (*folder, _FOLDER) if is_refused else folder  # Servers often refuse everything in a hidden folder.
    try:
        _content((*place, f"no-such-file{ending}"), shard, storage)
    except StorageError as other:
        # A server that is down fails alike for both, but then also for the shard.
        return type(other) is type(error) and (is_refused or bool(storage.remote(shard.url).facts()))
    return False


def _content(path: Parts, shard: StoredFile, storage: Storage) -> bytes:
    """A file near a shard. The token in the shard's URL may be needed for it too."""
    place, query = split_query(shard.url)
    token = f"?{query}" if query and is_http(place) and names_a_tar(place) else ""
    return storage.content("/".join(path) + token, _MAX_SPLIT_FILE_BYTES)


def _split_file_in(folder: Parts, shard: StoredFile) -> _SplitFile | None:
    # A server that fails for every missing file should not hold up each opening for minutes.
    storage = dataclasses.replace(shard.storage, retries=min(shard.storage.retries, 2))
    for ending in _ENDINGS:
        path = *folder, _FOLDER, f"split{ending}"
        try:
            # Some servers answer for any path with a web page.
            if not (text := _content(path, shard, storage)).lstrip().startswith(b"<"):
                return _parse_split_file(text, public_name("/".join(path)))
        except StorageError as error:
            if not _means_absent(error, folder, ending, shard, storage):
                raise StorageError(f"{error} It may say which shards are held out, so it must be readable.") from None
    return None


class SplitFiles:
    """Each folder is asked once."""

    def __init__(self) -> None:
        self._files: dict[Parts, _SplitFile | None] = {}

    def splits_of(self, index: Index) -> list[str] | None:
        """The splits of a shard's samples by the nearest file above it, if there is one."""
        if isinstance(index.file.url, Command):
            return None
        path = parts_of(index.file.url)
        depths = range(len(path) - 1, 0, -1)
        for depth in depths[:_REMOTE_LEVELS] if is_url(path[0]) else depths:
            if (folder := path[:depth]) not in self._files:
                self._files[folder] = _split_file_in(folder, index.file)
            if file := self._files[folder]:
                name = "/".join(path[depth:])
                split = UNUSED if name in file.excluded else file.splits.get(name, UNUSED)
                keys = (re.sub(r"\.[^/]*$", "", source.decode(errors="surrogatepass")) for source in index.sources)
                return [UNUSED if f"{name}/{key}" in file.excluded else split for key in keys]
        return None
