"""Which shards form one set, also after videos were added to it."""

from streamvid.shards import format as fmt
from streamvid.shards.index import Index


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
