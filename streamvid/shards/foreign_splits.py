"""The splits of other programs' shards: from Energon's split file, or else from the shards' paths."""

import contextlib
import functools
import itertools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from streamvid.labels.folder import for_training, shared_start
from streamvid.labels.naming import MAX_SPLITS, SplitNames, telling_words, unnumbered, words
from streamvid.shards.energon import Parts, SplitFiles, parts_of
from streamvid.shards.index import Index, texts
from streamvid.storage.files import StoredFile
from streamvid.storage.names import Command, is_url, tar_in, tar_stem, unpinned

_NAMES = SplitNames()
_HASH = r"(?<![^\W_])(?=[a-f]*\d)[0-9a-f]+(?![^\W_])"  # Like a single letter, it only numbers a shard.


def _telling_parts(file: StoredFile) -> Parts:
    """The path that may name a shard's split. A command's is that of the tar in it, or else its split words."""
    if not isinstance(file.url, Command):
        return parts_of(unpinned(file.url))
    if tar := tar_in(file.url):
        return "pipe://", *tar.rpartition("://")[2].split("/")[is_url(tar) :]
    return "pipe://", "-".join(filter(None, map(_NAMES.exactly, re.split(r"[\s/=:]+", file.url)[2:])))


def _series(shard: str) -> str:
    return unnumbered(tar_stem(shard))


def _says_nothing(folder: str) -> bool:
    """As `part0`, `videos` and `lang=en` do."""
    return not telling_words(folder) or ("=" in folder and not _NAMES.mentioned(folder))


class _Paths:
    """Reads the paths of shards that are opened together."""

    def __init__(self, paths: list[Parts]) -> None:
        self._inside = defaultdict[Parts, set[str]](set)
        self._shards = defaultdict[Parts, set[str]](set)
        for path in paths:
            self._shards[path[:-1]].add(_series(path[-1]))
            for depth in range(1, len(path) - 1):
                self._inside[path[:depth]].add(path[depth])
        self._twins = functools.cache(self._split_shards)
        self._marks = functools.cache(self._split_folders)

    def _split_folders(self, parent: Parts) -> dict[str, str]:
        """The folders in `parent` that are splits, as shown by others that are opened too or lie on disk."""
        opened = self._inside[parent]
        marks = _NAMES.among(opened) if len(opened) > 1 else {}
        for name in () if is_url(parent[0]) else opened:
            if split := _NAMES.beside_train(Path("/".join((*parent, name)))):
                marks[name] = split
        return marks

    def _split_shards(self, folder: Parts) -> dict[str, str]:
        """The series of shards in a folder that are splits, as shown by others that are opened too or lie on disk."""
        series = set(self._shards[folder])
        with contextlib.suppress(OSError):
            if not is_url(folder[0]):
                names = (path.name for path in Path("/".join(folder) or "/").glob("*.t*"))
                series.update(_series(name) for name in names if tar_stem(name) != name)
        return _NAMES.twins(series)

    def named(self, path: Parts) -> str | None:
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


def _own_name(path: Parts, others: list[Parts]) -> str:
    """A split's name for a shard that names none: the first part of its path that sets it apart."""
    shared = max(len(shared_start([path, other])) for other in others)
    return "_".join(words(tar_stem(path[min(shared, len(path) - 1)]))) or "other"


def _sample_split(source: bytes, split: str) -> str:
    """A member's own folder, as in `test/1.mp4`, can hold it out of a shard that names no split."""
    folders = source.decode(errors="surrogatepass").split("/")[:-1]
    return next((found for found in map(_NAMES.exactly, folders) if found not in (None, "train")), None) or split


def _without_doubtful(paths: list[Parts], named: list[str | None]) -> list[str | None]:
    """Beside shards that are plainly for training, one such as `not_train-0.tar` names no split."""
    doubtful = _NAMES.doubtful({_series(name) for path in paths for name in path[-2:]})
    shared = len(shared_start([path[:-1] for path in paths]))
    plain = [
        None if split == "train" and doubtful.intersection(map(_series, path[shared:])) else split
        for path, split in zip(paths, named, strict=True)
    ]
    return plain if "train" in plain else named


def _by_series(unnamed: dict[Index, Parts]) -> dict[Index, str]:
    """A few series of shards could be splits in any words, so each goes by its own name. Other shards are `train`."""
    shared = len(shared_start([path[:-1] for path in unnamed.values()]))
    names, classes = {}, defaultdict[str, set[str]](set)
    for index, path in unnamed.items():
        series = telling_words(re.sub(_HASH, "", tar_stem("/".join(path[shared:]))))
        names[index] = "_".join(word for word in series if len(word) > 1 or not word.isascii()) or "other"
        classes[names[index]].update(index.classes["class"])
    are_classes = all(len(own) == 1 for own in classes.values()) and len(set().union(*classes.values())) == len(classes)
    return names if 1 < len(classes) <= MAX_SPLITS and not are_classes else dict.fromkeys(unnamed, "train")


def assign(indexes: Sequence[Index]) -> None:
    """Give each sample a split. Beside shards that are named `train`, no other shard is taken for training."""
    paths, files = [_telling_parts(index.file) for index in indexes], SplitFiles()
    named = _without_doubtful(paths, list(map(_Paths(paths).named, paths)))
    training = list({path[:-1]: path for path, split in zip(paths, named, strict=True) if split == "train"}.values())
    splits, unclear, unnamed = dict[Index, list[str]](), {}, {}
    for index, path, split in zip(indexes, paths, named, strict=True):
        if (listed := files.splits_of(index)) is not None:
            splits[index] = listed
        elif split is None and not training:
            unnamed[index] = path
        else:
            if split is None:
                unclear[split := _own_name(path, training[:100])] = index.file.name
            splits[index] = [split] * len(index)
    for index, split in _by_series(unnamed).items():
        splits[index] = [_sample_split(source, split) for source in index.sources]
    for split, name in unclear.items():
        logging.getLogger("streamvid").warning("%s lies beside training shards, and has the split %r.", name, split)
    settled = iter(SplitNames.settle([split for own in splits.values() for split in own]))
    for index in splits:
        index.splits = [texts(list(itertools.islice(settled, len(index))))]


def other_training_shards(indexes: Sequence[Index]) -> list[Path]:
    """The plain tars on disk that are not among these shards, but of their series or, if that is held out, its twin."""
    opened = {Path(os.path.abspath(index.file.url)) for index in indexes if index.file.is_on_disk}  # noqa: PTH100
    found = set[Path]()
    for folder, series in {(path.parent, _series(path.name)) for path in opened}:
        tars = list((for_training(folder) or folder).glob("*.tar"))
        wanted = _NAMES.train_twin(series, {_series(path.name) for path in tars}) or series
        if _NAMES.within(wanted) in (None, "train"):
            found.update(path for path in tars if _series(path.name) == wanted)
    return sorted(found - opened)
