"""Opening what a pattern names, and checking that the shards belong together."""

import contextlib
import dataclasses
import fnmatch
import functools
import json
import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from streamvid.errors import ShardError, StorageError
from streamvid.labels.folder import is_video, walk
from streamvid.shards import foreign, foreign_labels, foreign_splits
from streamvid.shards import format as fmt
from streamvid.shards.index import Index, read_extent
from streamvid.shards.sets import join_additions
from streamvid.storage import copies, patterns
from streamvid.storage.files import PIECE, Storage
from streamvid.storage.names import is_far, public_name, split_query
from streamvid.storage.retrying import RefusedError

_CONCURRENT_SHARDS = 32


def read_index(url: str, storage: Storage = Storage(), *, set_size: int = 1) -> Index:
    """One shard's index. `set_size` is the number of shards that are opened together."""
    file, start = storage.open_tar(url, fmt.has_header)
    if not file.size:
        raise ShardError(f"{file.name} is empty. Copy the shard again.")
    if re.match(rb"\s*<(!doctype|html)", start, re.IGNORECASE):
        raise ShardError(f"{file.name} is a web page, not a tar. Check the address, and any credentials.")
    in_ranges = dataclasses.replace(file, fits=False) if file.limited else file
    if not fmt.has_header(start):
        # Large pieces are worth fetching for their headers only if they will still be there for the epoch.
        will_stay = file.fits and storage.pieces.can_hold(file.size * set_size, PIECE)
        index = foreign.index_shard(file if will_stay else in_ranges)
        index.file = file
        return index
    header = fmt.parse_header(start, file.name)
    if file.size != header.size:
        raise ShardError(
            f"{file.name} ends at byte {file.size:,} but its index lists {header.size:,}. Copy the shard again."
        )
    text = read_extent(in_ranges, header.index_extent, "the index")
    try:
        return Index.from_json(file, header.stamp, json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ShardError(f"{file.name} has an index that is not valid ({error}). Pack it again.") from None


def _check_together(indexes: list[Index]) -> None:
    join_additions(indexes)
    first_of_family: dict[str, Index] = {}
    seen: dict[object, Index] = {}
    for index in indexes:
        name = index.file.name
        # Shards whose names differ only in their last number are meant to be one set.
        place = split_query(index.file.url)[0] if index.file.is_remote else name
        first = first_of_family.setdefault(re.sub(r"\d+(?=[^\d/]*$)", "", place), index)
        if len({stamp and stamp.set_id for stamp in (first.stamp, index.stamp)}) > 1:
            raise ShardError(f"{first.file.name} and {name} come from different packs. Copy or pack them again.")
        if (twin := seen.setdefault(index.stamp or index.file.url, index)) is not index:
            raise ShardError(f"{twin.file.name} and {name} are the same shard.")
        if index.classes != indexes[0].classes:
            raise ShardError(f"{indexes[0].file.name} and {name} have different classes. Pack them together.")


def _check_globs_missed_nothing(indexes: list[Index], globs: set[str]) -> None:
    """A glob cannot tell that a shard is gone, but the others of its set can."""
    if not globs:
        return
    urls = {index.stamp: index.file.url for index in indexes if index.stamp}
    for stamp in {stamp.set_id: stamp for stamp in urls}.values():
        folder, own, ending = urls[stamp].rpartition(fmt.shard_name(stamp.number, stamp.shards))
        for other in range(min(stamp.shards, patterns.MAX_SHARDS) if own else 0):
            url = folder + fmt.shard_name(other, stamp.shards) + ending
            is_absent = stamp._replace(number=other) not in urls
            if is_absent and any(fnmatch.fnmatchcase(url, glob.replace("**/", "*")) for glob in globs):
                raise ShardError(
                    f"{public_name(url)} is missing from a set of {stamp.shards} shards. "
                    "Copy it, or name the others by range."
                )


def _settle_caching(indexes: list[Index], storage: Storage) -> None:
    """In a shuffled set that the cache cannot hold, every sample would fetch a large piece and evict another."""
    remote = [index for index in indexes if index.file.is_remote]
    size = sum(index.file.size for index in remote)
    if not remote or storage.pieces.can_hold(size, min(max(index.file.size for index in remote), PIECE)):
        return
    if limited := [index.file.name for index in remote if index.file.limited and not index.file.digest]:
        logging.getLogger("streamvid").warning(
            "The server of %s limits requests, and %s cannot hold these %s bytes, so each sample takes a request and "
            "may wait. Choose a cache that is a quarter larger, with cache_bytes or --cache-gb.",
            *(limited[0], storage.pieces.folder, f"{size:,}"),
        )
    for index in remote:
        index.file = dataclasses.replace(index.file, fits=False)


def _open(name: str, storage: Storage, set_size: int) -> Index:
    if not is_far(name) and Path(name).is_dir():
        return foreign.index_folder(name, storage)
    return read_index(name, storage, set_size=set_size)


def _has_videos(folder: str) -> bool:
    return any(is_video(name) for _, names in walk(Path(folder)) for name in names)


def _open_all(names: list[str], storage: Storage) -> list[Index]:
    indexes, copied = list[Index](), 0
    pool = ThreadPoolExecutor(_CONCURRENT_SHARDS)
    is_slow = any(is_far(name) or not name.endswith(".tar") for name in names)
    open_one = functools.partial(_open, storage=storage, set_size=len(names))
    try:
        for index in (pool.map if is_slow else map)(open_one, names):
            if indexes and index.classes == indexes[0].classes:
                index.classes = indexes[0].classes  # One copy, however many shards there are.
            indexes.append(index)
            if (copied := copied + (index.file.size if index.file.digest else 0)) > storage.cache_bytes:
                raise copies.too_large(f"The set of {indexes[0].file.name}", storage.pieces)
    except RefusedError as error:
        if indexes and (last := indexes[-1].stamp) and last.number == last.shards - 1:
            raise StorageError(f"{error} The set ends with {PurePosixPath(indexes[-1].file.name).name}.") from None
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return indexes


def _training_shards(opened: Sequence[Index], storage: Storage) -> Iterator[Index]:
    """Those among other programs' shards that are for training, and the rest of them that lie on disk."""
    yield from (index for index in opened if (index.splits[0] == b"train").any())
    for path in foreign_splits.other_training_shards(opened):
        with contextlib.suppress(ShardError):  # It was not asked for, and may be half written.
            if isinstance(index := read_index(str(path), storage), foreign.ForeignIndex):
                yield index


def read_indexes(shards: patterns.Patterns, storage: Storage = Storage()) -> list[Index]:
    """The indexes of what a pattern names, checked against one another."""
    names = patterns.expand(shards, storage, has_videos=_has_videos)
    if all(is_video(name) and not is_far(name) and not Path(name).is_dir() for name in names):
        return [foreign.index_files(list(map(str, names)), storage)]
    opened = _open_all(names, storage)
    if not (indexes := [index for index in opened if len(index) or index.stamp]):
        raise ShardError(f"{opened[0].file.name} is not a tar of videos: no member has an ending such as .mp4.")
    theirs = [index for index in opened if isinstance(index, foreign.ForeignIndex)]
    foreign.tell_of_omissions(theirs)
    foreign.require_same_view(theirs)
    filled = [index for index in theirs if len(index)]
    foreign_splits.assign(filled)
    foreign_labels.share_classes(filled, lambda: _training_shards(filled, storage))
    _check_together(indexes)
    _check_globs_missed_nothing(indexes, {glob for name in names if (glob := getattr(name, "glob", None))})
    _settle_caching(indexes, storage)
    return indexes
