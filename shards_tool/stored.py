"""The fields of the samples in a shard."""

import json
from typing import Any

from streamvid.shards import Index, describe, read_extent


def cut_of(fields: dict[str, Any]) -> tuple[float, float] | None:
    """The seconds of its source that a sample was cut from, if it was."""
    start, stop = fields.get("start"), fields.get("stop")
    is_cut = "short_side" in fields
    return (start, stop) if is_cut and isinstance(start, int | float) and isinstance(stop, int | float) else None


def read_fields(index: Index, count: int | None = None) -> list[dict[str, Any]]:
    """Of the first `count` samples, or of all."""
    rows = range(len(index))[:count]
    if index.metadata and not index.metadata.size:
        return [{} for _ in rows]
    if index.metadata and count is None:
        return json.loads(read_extent(index.file, index.metadata, "the metadata"))
    return [describe(index.location(row))["metadata"] for row in rows]
