"""The splits that videos had in an earlier set of shards."""

import json
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamvid import InputError, ShardError
from streamvid.shards import Index, own_shards, read_contents, read_index

_RECORD = ".earlier-splits.json"

Splits = Sequence[str]  # One for each fold.


class _Video(NamedTuple):
    source: str
    content: int
    splits: Splits
    content_is_sure: bool  # Format 1 does not know the source of a video that was encoded again.


def _videos(index: Index) -> list[_Video]:
    if not index.classes and not index.made_splits:  # Unlabelled videos are all "train" for want of a choice.
        return []
    contents = read_contents(index, np.arange(len(index)))[:, 1].tolist()
    folds = [[name.decode() for name in fold.tolist()] for fold in index.splits]
    return [
        _Video(source.decode(errors="surrogatepass"), content, splits, index.contents is not None)
        for source, content, *splits in zip(index.sources.tolist(), contents, *folds, strict=True)
    ]


def _tails(path: str) -> set[str]:
    return {"/".join(path.split("/")[-parts:]) for parts in (1, 2)}


class Earlier(NamedTuple):
    name: str  # For messages.
    videos: list[_Video]
    unreadable: list[str]

    @classmethod
    def of(cls, name: str, indexes: list[Index]) -> "Earlier":
        return cls(name, [video for index in indexes for video in _videos(index)], [])

    @classmethod
    def in_folder(cls, out: Path, *, in_parts: bool) -> "Earlier":
        """The set that a job is about to replace.

        Parts replace it piece by piece, so the first leaves a record for the others, from `remember` to `forget`.
        """
        record, videos, unreadable = out / _RECORD, [], []
        if not (in_parts and record.exists()):
            for path in own_shards(out):
                try:
                    videos += _videos(read_index(str(path)))
                except ShardError:
                    unreadable.append(str(path))
        if record.exists():  # Looked for again, since another part may have begun to replace shards meanwhile.
            try:
                recorded = [_Video(*video) for video in json.loads(record.read_text())]
            except (ValueError, TypeError):
                raise InputError(f"{record} is damaged. Remove it.") from None
            return cls(str(out), recorded + ([] if in_parts else videos), unreadable)
        return cls(str(out), videos, unreadable)

    def remember(self, out: Path) -> None:
        if not (out / _RECORD).exists():
            partial = out / f"{_RECORD}.{secrets.token_hex(8)}"
            partial.write_text(json.dumps(self.videos))
            partial.replace(out / _RECORD)

    @staticmethod
    def forget(out: Path) -> None:
        (out / _RECORD).unlink(missing_ok=True)

    def splits_of(self, files: list[str], content_of: Callable[[str], int]) -> dict[str, Splits]:
        """The earlier splits of those files that were in the set: known by their content, or else by their path."""
        if not self.videos:
            return {}
        known: dict[object, Splits] = {}
        # Of copies that lay on both sides, the trained one speaks for further copies.
        for video in sorted(self.videos, key=lambda video: "train" not in video.splits[:1]):
            for key in (video.source, video.content), video.content, video.source:
                known.setdefault(key, video.splits)
        unsure = [video for video in {v.source: v for v in self.videos}.values() if not video.content_is_sure]
        uses = Counter(tail for path in (*files, *(v.source for v in unsure)) for tail in _tails(path))
        known |= {(tail,): video.splits for video in unsure for tail in _tails(video.source) if uses[tail] == 2}
        found = {}
        for file in files:
            content = content_of(file)
            keys = (file, content), content, file, *((tail,) for tail in sorted(_tails(file), key=len, reverse=True))
            if splits := next((known[key] for key in keys if key in known), None):
                found[file] = splits
        return found
