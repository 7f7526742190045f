"""Indexing videos that streamvid did not pack: other programs' WebDataset shards, and loose files."""

import itertools
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamvid.errors import ShardError
from streamvid.labels.folder import MAX_CLASSES, find_videos, is_video, label_by_folders, main_video
from streamvid.shards.format import MAX_RECORD_BYTES, VERSION
from streamvid.shards.index import NO_LABEL, Index
from streamvid.storage.files import Storage, StoredFile
from streamvid.storage.window import Window

_TEXT_FIELDS = ("cls", "json", "txt")


def _class_number(text: bytes) -> int:
    """The label in a `.cls` field."""
    return int(text) if re.fullmatch(rb"\s*\d{1,9}\s*", text) and int(text) < MAX_CLASSES else NO_LABEL


def sample_labels(sample: dict[str, Any]) -> dict[str, int]:
    """The labels of an undecoded webdataset sample: its `.cls`, or those in a streamvid sample's JSON."""
    if "cls" in sample:
        return {"class": _class_number(sample["cls"])}
    description = json.loads(sample.get("json", b"{}"))
    ours = isinstance(description, dict) and {"source", "labels", "splits"} <= description.keys()
    return description["labels"] if ours else {}


class _Headers(Window):
    """tarfile reads an extended header whole, however large it claims to be."""

    def read(self, size: int = -1) -> bytes:
        if size > MAX_RECORD_BYTES:
            raise ShardError(f"{self.file.name} has a field over the limit of {MAX_RECORD_BYTES:,} bytes.")
        return super().read(size)


def _members(tar: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    """(key, field, member), by webdataset's rules."""
    for member in tar:
        name = re.fullmatch(r"((?:.*/)?[^./]+)\.([^/]*)", member.name)
        if member.isfile() and name and not re.match(r"(\./)?__[^/]*__($|/)", member.name):
            yield name[1], name[2].lower(), member


def _scan(file: StoredFile) -> dict[str, Any]:
    """Walk the tar's headers. No video is read, and no name is used as a path."""
    window, rows = _Headers(file, 0, file.size, 1 << 16), []
    try:
        with tarfile.open(fileobj=window, mode="r:") as tar:
            for key, group in itertools.groupby(_members(tar), key=lambda member: member[0]):
                videos, extents, label = dict[str, tarfile.TarInfo](), {}, NO_LABEL
                for _, field, member in group:
                    if is_video(f"x.{field}"):
                        videos.setdefault(field, member)
                    elif field.rpartition(".")[2] in _TEXT_FIELDS:
                        window.seek(member.offset_data)
                        extents[field] = member.offset_data, member.size, zlib.crc32(text := window.read(member.size))
                        label = _class_number(text) if field == "cls" else label
                if (video := videos.get(main_video(videos) or "")) is None:
                    raise ShardError(f"{file.name}: the sample {key!r} has no video.")
                fields = json.dumps(extents)
                rows.append(
                    (
                        video.name,
                        fields,
                        video.offset_data,
                        video.size,
                        zlib.crc32(ascii((key, fields)).encode()),
                        label,
                    )
                )
            # tarfile takes the end of the file, or a damaged header, for the end of the archive.
            whole = file.read(tar.offset, tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    except tarfile.TarError:
        whole = False
    if not whole or not rows:
        raise ShardError(f"{file.name} is cut short, damaged, compressed or not a tar of videos. Copy the shard again.")
    return dict(
        zip(
            ("sources", "fields", "video_offset", "video_size", "json_crc", "cls"), zip(*rows, strict=True), strict=True
        )
    )


def index_shard(file: StoredFile) -> Index:
    """The index of any WebDataset shard, without splits. It is cached, so a shard is walked once."""
    kept = file.storage.pieces.made(file.key("index", VERSION), lambda: json.dumps(_scan(file)).encode())
    columns = json.loads(kept)
    fields = {
        "dataset": "webdataset",
        "classes": {"class": range(max(columns["cls"]) + 1)},
        "labels": {"class": columns["cls"]},
        "splits": [],
    }
    return Index.from_json(file, None, columns | fields)


def share_classes(indexes: list[Index]) -> None:
    """Give other programs' shards one list of classes, as long as their largest label needs."""
    names = list(map(str, range(max((len(index.classes["class"]) for index in indexes), default=0))))
    for index in indexes:
        index.classes = {"class": names} if names else {}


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
