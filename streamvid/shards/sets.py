"""Which shards form one set, also after videos were added to it."""

import fnmatch
import re

from streamvid.errors import ShardError
from streamvid.shards import format as fmt
from streamvid.shards.index import Index
from streamvid.storage import patterns


def _starts_with(classes: dict[str, list[str]], start: dict[str, list[str]]) -> bool:
    return classes.keys() == start.keys() and all(classes[key][: len(names)] == names for key, names in start.items())


def join_additions(indexes: list[Index]) -> None:
    """Give shards the set id, the count and the classes of the latest addition to their set that is among them."""
    latest: dict[str, tuple[fmt.Stamp, Index]] = {}
    for index in sorted(indexes, key=lambda index: -len(index.extends)):
        if index.stamp and index.extends and index.stamp.set_id not in latest:
            latest = dict.fromkeys((*index.extends, index.stamp.set_id), (index.stamp, index)) | latest
    for index in indexes:
        if index.stamp and index.stamp.set_id in latest:
            stamp, newest = latest[index.stamp.set_id]
            index.stamp = stamp._replace(number=index.stamp.number)
            if _starts_with(newest.classes, index.classes):
                index.classes = newest.classes


def check_together(indexes: list[Index]) -> None:
    """Raise unless the shards belong together. Afterwards they share one `classes`."""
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


def check_globs_missed_nothing(indexes: list[Index], globs: list[str]) -> None:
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
