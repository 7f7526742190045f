"""The shard format's one owner: writing, finding and reading shards. `docs/format.md` describes it."""

from streamvid.shards.catalogue import read_index, read_indexes
from streamvid.shards.format import Stamp, shard_name
from streamvid.shards.index import Index, Location
from streamvid.shards.patterns import Patterns, expand
from streamvid.shards.reader import check_framing, describe, open_sample
from streamvid.shards.staging import Staging
from streamvid.shards.storage import Storage
from streamvid.shards.writer import Sample, ShardFile, VideoFacts

__all__ = [
    "Index",
    "Location",
    "Patterns",
    "Sample",
    "ShardFile",
    "Staging",
    "Stamp",
    "Storage",
    "VideoFacts",
    "check_framing",
    "describe",
    "expand",
    "open_sample",
    "read_index",
    "read_indexes",
    "shard_name",
]
