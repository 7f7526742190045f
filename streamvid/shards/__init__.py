"""The shard format's one owner: writing, finding and reading shards. `docs/format.md` describes it."""

from streamvid.shards.format import VERSION, Extent, Stamp
from streamvid.shards.index import NO_LABEL, Index, Location, read_index, read_indexes
from streamvid.shards.patterns import Patterns, expand
from streamvid.shards.reader import SampleReader
from streamvid.shards.staging import Staging
from streamvid.shards.writer import Sample, ShardFile, VideoFacts

__all__ = [
    "NO_LABEL",
    "VERSION",
    "Extent",
    "Index",
    "Location",
    "Patterns",
    "Sample",
    "SampleReader",
    "ShardFile",
    "Staging",
    "Stamp",
    "VideoFacts",
    "expand",
    "read_index",
    "read_indexes",
]
