"""The fields of the samples in a shard."""

import json
from typing import Any

from streamvid.shards import Index, describe, read_extent


def read_fields(index: Index, count: int | None = None) -> list[dict[str, Any]]:
    """Of the first `count` samples, or of all."""
    rows = range(len(index))[:count]
    if index.metadata and not index.metadata.size:
        return [{} for _ in rows]
    if index.metadata and count is None:
        return json.loads(read_extent(index.file, index.metadata, "the metadata"))
    return [describe(index.location(row))["metadata"] for row in rows]
