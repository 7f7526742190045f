"""Indexing videos that streamvid did not pack: other programs' WebDataset shards, and loose files."""

import json
import logging
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from streamvid.errors import ShardError
from streamvid.labels.folder import find_videos, is_video, label_by_folders
from streamvid.shards import members
from streamvid.shards.foreign_labels import class_text
from streamvid.shards.format import MAX_RECORD_BYTES, Extent
from streamvid.shards.index import NO_LABEL, Index
from streamvid.storage.files import Storage, StoredFile
from streamvid.storage.window import Window

_LAYOUT = 4  # Of a cached index. Raise it whenever `_scan` would give anything else.


class ForeignIndex(Index):
    """Until `share_classes` has seen them all, its classes are the texts of its own `.cls` fields."""

    notes: Mapping[str, int]  # What was left out or mended.


class _Member(NamedTuple):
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


def _is_read(field: str, size: int) -> bool:
    return members.is_text(field) or (field.rpartition(".")[2] == "npy" and size <= MAX_RECORD_BYTES)


def _members(file: StoredFile, notes: Counter[str]) -> Iterator[tuple[str, str, _Member]]:
    """Walk the tar's headers for each (key, field, member). No video is read, and no name is used as a path."""
    window = _Headers(file, 0, file.size, 1 << 16)
    try:
        with tarfile.open(fileobj=window, mode="r:") as tar:
            for member in tar:
                if not (name := members.split_name(member.name)):
                    continue
                if not member.isfile():
                    notes[members.LINK] += (member.issym() or member.islnk()) and (
                        is_video(member.name) or _is_read(name[1], 0)
                    )
                    continue
                window.seek(member.offset_data)
                data = window.read(member.size) if _is_read(name[1], member.size) else b""
                extent = Extent(member.offset_data, member.size, zlib.crc32(data))
                yield *name, _Member(member.name, extent, class_text(data) if name[1].endswith("cls") else "")
            # tarfile takes the end of the file, or a damaged header, for the end of the archive.
            end = file.read(tar.offset, 1 << 16)
            # A larger file of zeros is a copy that never began.
            notes[members.EMPTY] += (is_empty := file.size <= tarfile.RECORDSIZE and end == bytes(file.size))
            whole = (tar.offset > 0 or is_empty) and end.startswith(bytes(tarfile.BLOCKSIZE))
            notes[members.JOINED] += b"ustar" in end
    except tarfile.TarError:
        whole = False
    if not whole:
        raise ShardError(f"{file.name} is cut short, damaged or not a tar of videos. Copy the shard again.")


def _row(sample: members.Sample[_Member]) -> dict[str, Any]:
    extents = {field: member.extent for field, member in sample.fields.items() if _is_read(field, member.extent.size)}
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
    rows = list(map(_row, members.samples_of(_members(file, notes), notes)))
    names = "sources", "fields", "video_offset", "video_size", "json_crc", "cls"
    return {"notes": notes} | {name: [row[name] for row in rows] for name in names}


def index_shard(file: StoredFile) -> Index:
    """The index of any WebDataset shard, without splits. It is cached, so a shard is walked once."""
    kept = file.storage.pieces.made(file.key("foreign index", _LAYOUT), lambda: json.dumps(_scan(file)).encode())
    columns = json.loads(kept)
    numbers = {text: number for number, text in enumerate(sorted(set(columns["cls"]) - {""}))}
    fields = {
        "dataset": "webdataset",
        "classes": {"class": list(numbers)},
        "labels": {"class": [numbers.get(text, NO_LABEL) for text in columns["cls"]]},
        "splits": [],
    }
    notes = columns.pop("notes")
    index: Any = ForeignIndex.from_json(file, None, columns | fields)
    index.notes = notes
    return index


def tell_of_omissions(indexes: list[Index]) -> None:
    """One warning of each kind, however many shards there are."""
    for kind, text in members.NOTES.items():
        noted = [index for index in indexes if isinstance(index, ForeignIndex) and index.notes.get(kind)]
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
    found = label_by_folders(videos)
    numbers = {name: number for number, name in enumerate(found.classes)}
    fields = {
        "classes": {"class": found.classes} if found.classes else {},
        "labels": {"class": [numbers.get(name, NO_LABEL) for name in found.class_names]},
        "splits": [found.splits] if found.has_splits else [],
    }
    return _loose(folder, videos, storage, fields)
