"""Opening what a pattern names, and checking that the shards belong together."""

import dataclasses
import fnmatch
import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from streamvid.errors import ShardError, StorageError
from streamvid.labels.folder import is_video
from streamvid.shards import foreign, foreign_splits
from streamvid.shards import format as fmt
from streamvid.shards.index import Index, read_extent
from streamvid.shards.sets import join_additions
from streamvid.storage import patterns
from streamvid.storage.files import Storage
from streamvid.storage.remote import is_url

_CONCURRENT_SHARDS = 32


def read_index(url: str, storage: Storage = Storage()) -> Index:
    """One shard's index."""
    file = storage.open(url)
    if not file.size:
        raise ShardError(f"{file.name} is empty. Copy the shard again.")
    # The header is never taken from the cache. It holds the index's checksum, so it tells versions apart even
    # where the server does not.
    start = file.first_bytes(fmt.HEADER_BYTES)
    file = dataclasses.replace(file, version=file.key(start))
    if not fmt.has_header(start):
        return foreign.index_shard(file)
    header = fmt.parse_header(start, file.name)
    if file.size != header.size:
        raise ShardError(
            f"{file.name} ends at byte {file.size:,} but its index lists {header.size:,}. Copy the shard again."
        )
    text = read_extent(file, header.index_extent, "the index")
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
        first = first_of_family.setdefault(re.sub(r"\d+(?=[^\d/]*$)", "", index.file.url.partition("?")[0]), index)
        if len({stamp and stamp.set_id for stamp in (first.stamp, index.stamp)}) > 1:
            raise ShardError(f"{first.file.name} and {name} come from different packs. Copy or pack them again.")
        if (twin := seen.setdefault(index.stamp or index.file.url, index)) is not index:
            raise ShardError(f"{twin.file.name} and {name} are the same shard.")
        if index.classes != indexes[0].classes:
            raise ShardError(f"{indexes[0].file.name} and {name} have different classes. Pack them together.")


def _check_globs_missed_nothing(indexes: list[Index], globs: list[str]) -> None:
    """A glob cannot tell that a shard is gone, but the others of its set can."""
    files = {index.stamp: index.file for index in indexes if index.stamp}
    for stamp in {stamp.set_id: stamp for stamp in files}.values():
        folder = files[stamp].name.removesuffix(fmt.shard_name(stamp.number, stamp.shards))
        for other in range(min(stamp.shards, patterns.MAX_SHARDS) if folder != files[stamp].name else 0):
            name = folder + fmt.shard_name(other, stamp.shards)
            if stamp._replace(number=other) not in files and any(fnmatch.fnmatchcase(name, glob) for glob in globs):
                raise ShardError(
                    f"{name} is missing from a set of {stamp.shards} shards. Copy it, or name the others by range."
                )


def _open(name: str, storage: Storage) -> Index:
    return (
        foreign.index_folder(name, storage) if not is_url(name) and Path(name).is_dir() else read_index(name, storage)
    )


def read_indexes(shards: patterns.Patterns, storage: Storage = Storage()) -> list[Index]:
    """The indexes of what a pattern names, checked against one another."""
    shards = patterns.as_list(shards)
    names = patterns.expand(shards, storage)
    if all(is_video(name) and not is_url(name) and not Path(name).is_dir() for name in names):
        return [foreign.index_files(names, storage)]
    indexes: list[Index] = []
    pool = ThreadPoolExecutor(_CONCURRENT_SHARDS)
    try:
        for index in (pool.map if is_url(names[0]) else map)(functools.partial(_open, storage=storage), names):
            if indexes and index.classes == indexes[0].classes:
                index.classes = indexes[0].classes  # One copy, however many shards there are.
            indexes.append(index)
    except StorageError as error:
        if indexes and (last := indexes[-1].stamp) and last.number == last.shards - 1:
            raise StorageError(f"{error} The set ends with {PurePosixPath(indexes[-1].file.name).name}.") from None
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    theirs = [index for index in indexes if index.fields is not None]
    foreign.share_classes(theirs)
    foreign_splits.assign(theirs, storage)
    _check_together(indexes)
    _check_globs_missed_nothing(indexes, [name for name, is_glob in patterns.globs(shards) if is_glob])
    return indexes
