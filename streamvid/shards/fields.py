"""The fields of samples."""

import json
from collections.abc import Mapping
from typing import Any

from streamvid.shards.index import Index, Location, read_extent
from streamvid.shards.reader import describe, read_members


def fields_of(members: dict[str, Any]) -> dict[str, Any]:
    """The keys of a sample's `.json`, and its other members by their endings.

    Such a member also goes by the rest of its name, as `caption.txt` does by `caption`.
    """
    keys = members.pop("json") if isinstance(members.get("json"), dict) else {}
    return {name.rpartition(".")[0]: value for name, value in members.items() if "." in name} | keys | members


def sample_fields(location: Location) -> dict[str, Any]:
    return describe(location)["metadata"] if location.json else fields_of(read_members(location, arrays=True))


def read_fields(index: Index, count: int | None = None) -> list[dict[str, Any]]:
    """Of a shard's first `count` samples, or of all."""
    rows = range(len(index))[:count]
    if index.metadata and not index.metadata.size:
        return [{} for _ in rows]
    if index.metadata and count is None:
        return json.loads(read_extent(index.file, index.metadata, "the metadata"))
    return [sample_fields(index.location(row)) for row in rows]


def cut_of(fields: Mapping[str, Any]) -> tuple[float, float] | None:
    """The seconds of its source that a sample was cut from, if it was."""
    start, stop = fields.get("start"), fields.get("stop")
    is_cut = fields.get("short_side") is not None
    return (start, stop) if is_cut and isinstance(start, int | float) and isinstance(stop, int | float) else None
