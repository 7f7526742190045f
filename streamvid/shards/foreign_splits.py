"""The splits of other programs' shards: from Energon's split file, or else from the shards' paths."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from streamvid.errors import ShardError, StorageError
from streamvid.labels.folder import shared_start
from streamvid.labels.naming import MAX_SPLITS, UNUSED, SplitNames, telling_words, unnumbered, words
from streamvid.shards.index import Index, texts
from streamvid.storage import patterns
from streamvid.storage.files import Storage, StoredFile
from streamvid.storage.names import TAR_ENDING, Command, is_url, public_name, split_query, tar_in, unpinned
from streamvid.storage.retrying import RefusedError

_NAMES = SplitNames()
_SPLIT_FILES = (".nv-meta/split.yaml", ".nv-meta/split.json")
_MAX_SPLIT_FILE_BYTES = 1 << 24
_REMOTE_LEVELS = 2  # Of folders above a remote shard in which a split file is looked for.

_Parts = tuple[str, ...]


class _SplitFile(NamedTuple):
    splits: dict[str, str]  # By a shard's path below the dataset's folder.
    excluded: set[str]  # Such paths, and `path/key` for single samples.


def _parts(url: str) -> _Parts:
    """A path in parts, of which the first is the root or the host."""
    if not is_url(url):
        return tuple(Path(os.path.abspath(url)).as_posix().split("/"))  # noqa: PTH100  (Links keep their names.)
    protocol, _, path = split_query(url)[0].partition("://")
    host, *rest = path.split("/")
    return f"{protocol}://{host}", *rest


def _telling_parts(file: StoredFile) -> _Parts:
    """The path that may name a shard's split. A command's is that of the tar in it, or else its split words."""
    if not isinstance(file.url, Command):
        return _parts(unpinned(file.url))
    if tar := tar_in(file.url):
        return "pipe://", *tar.rpartition("://")[2].split("/")[is_url(tar) :]
    return "pipe://", "-".join(filter(None, map(_NAMES.exactly, re.split(r"[\s/=:]+", file.url)[2:])))


def _parse_split_file(text: bytes, shown: str) -> _SplitFile:
    import yaml  # type: ignore[import-untyped]

    try:
        fields = yaml.safe_load(text)
        splits: dict[str, str] = {}
        # A shard that is listed twice is not trained on.
        for part, listed in sorted(fields["split_parts"].items(), key=lambda item: item[0] != "train"):
            for pattern in listed or ():
                splits |= dict.fromkeys(patterns.expand_braces(pattern), _NAMES.exactly(part) or part)
        excluded = {name for pattern in fields.get("exclude") or () for name in patterns.expand_braces(pattern)}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        raise ShardError(f"{shown} must map split_parts to lists of shards. Mend or remove it.") from None
    return _SplitFile({name.removeprefix("./"): split for name, split in splits.items()}, excluded)


def _split_file_in(folder: _Parts, storage: Storage) -> _SplitFile | None:
    # A server that fails for every missing file should not hold up each opening for minutes.
    storage = dataclasses.replace(storage, retries=min(storage.retries, 2))
    for url in ("/".join((*folder, name)) for name in _SPLIT_FILES):
        try:
            # Some servers answer for any path with a web page.
            if not (text := storage.content(url, _MAX_SPLIT_FILE_BYTES)).lstrip().startswith(b"<"):
                return _parse_split_file(text, public_name(url))
        except RefusedError:  # Stores answer for a missing file in many ways, such as by denying access.
            continue
        except StorageError as error:
            logging.getLogger("streamvid").warning("%s Splits are given as if it did not exist.", error)
    return None


def _stem(shard: str) -> str:
    return re.sub(rf"{TAR_ENDING}$", "", shard)


def _series(shard: str) -> str:
    return unnumbered(_stem(shard))


def _says_nothing(folder: str) -> bool:
    """As `part0`, `videos` and `lang=en` do."""
    return not telling_words(folder) or ("=" in folder and not _NAMES.mentioned(folder))


class _Paths:
    """Reads the paths of shards that are opened together."""

    def __init__(self, paths: list[_Parts], storage: Storage) -> None:
        self._inside = defaultdict[_Parts, set[str]](set)
        self._shards = defaultdict[_Parts, set[str]](set)
        for path in paths:
            self._shards[path[:-1]].add(_series(path[-1]))
            for depth in range(1, len(path) - 1):
                self._inside[path[:depth]].add(path[depth])
        self._twins = functools.cache(self._split_shards)
        self._marks = functools.cache(self._split_folders)
        self._split_file = functools.cache(functools.partial(_split_file_in, storage=storage))

    def _split_folders(self, parent: _Parts) -> dict[str, str]:
        """The folders in `parent` that are splits, as shown by others that are opened too or lie on disk."""
        opened = self._inside[parent]
        marks = _NAMES.among(opened) if len(opened) > 1 else {}
        for name in () if is_url(parent[0]) else opened:
            if split := _NAMES.beside_train(Path("/".join((*parent, name)))):
                marks[name] = split
        return marks

    def _split_shards(self, folder: _Parts) -> dict[str, str]:
        """The series of shards in a folder that are splits, as shown by others that are opened too or lie on disk."""
        series = set(self._shards[folder])
        with contextlib.suppress(OSError):
            if not is_url(folder[0]):
                names = (path.name for path in Path("/".join(folder) or "/").glob("*.t*"))
                series.update(_series(name) for name in names if _stem(name) != name)
        return _NAMES.twins(series)

    def listed(self, path: _Parts) -> tuple[_SplitFile, str] | None:
        """The nearest split file above a shard, and the shard's name in it."""
        depths = range(len(path) - 1, 0, -1)
        for depth in depths[:_REMOTE_LEVELS] if is_url(path[0]) else depths:
            if found := self._split_file(path[:depth]):
                return found, "/".join(path[depth:])
        return None

    def named(self, path: _Parts) -> str | None:
        """A folder far above a shard, such as `~/dev`, says nothing unless its neighbours show it to be a split."""
        folders, series = list(path[1:-1]), _series(path[-1])
        passed = []
        while folders and _says_nothing(folders[-1]):
            passed.append(folders.pop())
        nearest = folders[-1] if folders else ""
        # Any project may keep a `data` or `shards` folder, and lie in `dev` or `my_test`.
        is_far = any(name.isalpha() for name in passed)
        if is_far and (_NAMES.exactly(nearest) is None or _NAMES.split_words(nearest) == ("dev",)):
            nearest = ""
        twin = self._twins(path[:-1]).get(series)
        own = _NAMES.mentioned(series) or ({twin} if twin else _NAMES.mentioned(nearest))
        own = {"train"} if own == {"train", "val"} else own
        above = [self._marks(path[:depth]).get(path[depth]) for depth in range(len(path) - 2, 0, -1)]
        found = [split for split in (*sorted(own), *above) if split]
        return next((split for split in found if split != "train"), "train" if found else None)


def _own_name(path: _Parts, others: list[_Parts]) -> str:
    """A split's name for a shard that names none: the first part of its path that sets it apart."""
    shared = max(len(shared_start([path, other])) for other in others)
    return "_".join(words(_stem(path[min(shared, len(path) - 1)]))) or "other"


def _sample_split(source: bytes, split: str) -> str:
    """A member's own folder, as in `test/1.mp4`, can hold it out of a shard that names no split."""
    folders = source.decode(errors="surrogatepass").split("/")[:-1]
    return next((found for found in map(_NAMES.exactly, folders) if found not in (None, "train")), None) or split


def _without_doubtful(paths: list[_Parts], named: list[str | None]) -> list[str | None]:
    """Beside shards that are plainly for training, one such as `not_train-0.tar` names no split."""
    doubtful = _NAMES.doubtful({_series(name) for path in paths for name in path[-2:]})
    shared = len(shared_start([path[:-1] for path in paths]))
    plain = [
        None if split == "train" and doubtful.intersection(map(_series, path[shared:])) else split
        for path, split in zip(paths, named, strict=True)
    ]
    return plain if "train" in plain else named


def _warn_of_series(paths: list[_Parts]) -> None:
    """A few series of shards are built like splits, in whatever language."""
    shared = len(shared_start([path[:-1] for path in paths]))
    series = sorted({"_".join(telling_words(_series("/".join(path[shared:])))) for path in paths})
    if 1 < len(series) <= MAX_SPLITS:
        logging.getLogger("streamvid").warning(
            "The shards named %s are all taken for training. If some are held out, leave them out of the pattern, "
            "or put train, val or test in their names.",
            " and ".join(map(repr, series)),
        )


def assign(indexes: list[Index], storage: Storage) -> None:
    """Give each sample a split. Beside shards that are named `train`, no other shard is taken for training."""
    paths = [_telling_parts(index.file) for index in indexes]
    reader = _Paths(paths, storage)
    named = _without_doubtful(paths, list(map(reader.named, paths)))
    training = list({path[:-1]: path for path, split in zip(paths, named, strict=True) if split == "train"}.values())
    splits, unclear, unnamed = [], {}, []
    for index, path, split in zip(indexes, paths, named, strict=True):
        if not isinstance(index.file.url, Command) and (listed := reader.listed(_parts(index.file.url))):
            file, name = listed
            split = UNUSED if name in file.excluded else file.splits.get(name, UNUSED)
            keys = (re.sub(r"\.[^/]*$", "", source.decode(errors="surrogatepass")) for source in index.sources)
            splits += [UNUSED if f"{name}/{key}" in file.excluded else split for key in keys]
        elif split is None and not training:
            unnamed.append(path)
            splits += [_sample_split(source, "train") for source in index.sources]
        else:
            if split is None:
                unclear[split := _own_name(path, training[:100])] = index.file.name
            splits += [split] * len(index)
    _warn_of_series(unnamed)
    for split, name in unclear.items():
        logging.getLogger("streamvid").warning("%s lies beside training shards, and has the split %r.", name, split)
    splits, start = SplitNames.settle(splits), 0
    for index in indexes:
        index.splits, start = [texts(splits[start : start + len(index)])], start + len(index)
