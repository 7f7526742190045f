"""Indexing videos that streamvid did not pack: other programs' WebDataset shards, and loose files."""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamvid.errors import ShardError
from streamvid.labels.folder import find_videos, label_by_folders, numbered_as_in_training
from streamvid.shards import members
from streamvid.shards.foreign_tars import Member, is_read, read_tars
from streamvid.shards.index import NO_LABEL, Index
from streamvid.storage.files import Storage, StoredFile

_LAYOUT = 5  # Of a cached index. Raise it whenever `_scan` would give anything else.


class ForeignIndex(Index):
    """Until `share_classes` has seen them all, its classes are the texts of its own `.cls` fields."""

    notes: Mapping[str, int]  # What was left out or mended.
    chosen: list[list[str]]  # Where a sample has several videos: the field that is read, and one that is not.


def _row(sample: members.Sample[Member]) -> dict[str, Any]:
    extents = {field: member.extent for field, member in sample.fields.items() if is_read(field, member.extent.size)}
    # This stands in the dataset's fingerprint, so saved states depend on its every byte.
    texts = {field: one.extent for field, one in (sample.merged or sample.fields).items() if members.is_text(field)}
    identity = ascii((sample.key, json.dumps(texts)))
    own = {sample.own(field): at for field, at in extents.items() if field.startswith(sample.rest_of_key)}
    video = sample.fields[sample.video]
    return {
        "sources": video.name,
        "fields": json.dumps({field: at for field, at in extents.items() if "." not in field} | own),
        "video_offset": video.extent.offset,
        "video_size": video.extent.size,
        "json_crc": zlib.crc32(identity.encode()),
        "cls": sample.fields[sample.label_field].label if sample.label_field else "",
    }


def _scan(file: StoredFile) -> dict[str, Any]:
    notes = Counter[str]()
    samples = [sample for tar in read_tars(file, notes) for sample in members.samples_of(tar, notes)]
    rows, names = list(map(_row, samples)), ("sources", "fields", "video_offset", "video_size", "json_crc", "cls")
    chosen = sorted({(sample.video, other) for sample in samples for other in sample.other_videos})
    return {"notes": notes, "chosen": chosen} | {name: [row[name] for row in rows] for name in names}


def index_shard(file: StoredFile) -> Index:
    """The index of any WebDataset shard, without splits. It is cached, so a shard is walked once."""
    kept = file.storage.pieces.made(file.cache_key("foreign index", _LAYOUT), lambda: json.dumps(_scan(file)).encode())
    columns = json.loads(kept)
    numbers = {text: number for number, text in enumerate(sorted(set(columns["cls"]) - {""}))}
    fields = {
        "dataset": "webdataset",
        "classes": {"class": list(numbers)},
        "labels": {"class": [numbers.get(text, NO_LABEL) for text in columns["cls"]]},
        "splits": [],
    }
    index: Any = ForeignIndex.from_json(file, None, columns | fields)
    index.notes, index.chosen = columns["notes"], columns["chosen"]
    return index


def require_same_view(indexes: list[ForeignIndex]) -> None:
    """A sample's first video must not be the colour in one sample and the depth in another."""
    places = {(read, other): index.file.name for index in indexes for read, other in index.chosen}
    for (read, other), place in places.items():
        if (other, read) in places:
            raise ShardError(
                f"A sample's first video is the one that is read, and that is .{read} in some samples of {place}, but "
                f".{other} in some of {places[other, read]}. Make the tars again in one order, as tar --sort=name does."
            )


def tell_of_omissions(indexes: list[ForeignIndex]) -> None:
    """One warning of each kind, however many shards there are."""
    for kind, text in members.NOTES.items():
        noted = [index for index in indexes if index.notes.get(kind)]
        if noted:
            where = noted[0].file.name + (f" and {len(noted) - 1:,} other shard(s)" if len(noted) > 1 else "")
            count = sum(index.notes[kind] for index in noted)
            logging.getLogger("streamvid").warning("In %s, %s.", where, text.format(count))


def _loose(folder: str, videos: list[str], storage: Storage, fields: dict[str, Any]) -> Index:
    sizes = [storage.open(str(Path(folder, video))).size for video in videos]
    names = [zlib.crc32(ascii(video).encode()) for video in videos]  # They stand in the dataset's fingerprint.
    columns = {"dataset": "folder", "sources": videos, "video_size": sizes, "json_crc": names}
    return Index.from_json(StoredFile(folder, 0, "", storage), None, columns | fields)


def index_files(paths: list[str], storage: Storage) -> Index:
    return _loose("", paths, storage, {"classes": {}, "splits": []})


def index_folder(folder: str, storage: Storage) -> Index:
    """Classes and splits come from the names of folders alone. Without `train/` and the like, there are no splits."""
    videos = find_videos(Path(folder))
    found = numbered_as_in_training(Path(folder), label_by_folders(videos))
    numbers = {name: number for number, name in enumerate(found.classes)}
    fields = {
        "classes": {"class": found.classes} if found.classes else {},
        "labels": {"class": [numbers.get(name, NO_LABEL) for name in found.class_names]},
        "splits": [found.splits] if found.has_splits else [],
    }
    return _loose(folder, videos, storage, fields)
