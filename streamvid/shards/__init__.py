"""The shard format's one owner: writing, finding and reading shards. `docs/format.md` describes it."""

from streamvid.shards.catalogue import read_index, read_indexes
from streamvid.shards.content import content_of
from streamvid.shards.fields import cut_of, read_fields
from streamvid.shards.format import SHARD_BYTES, VERSION, Stamp, shard_name
from streamvid.shards.index import Index, Location, read_extent
from streamvid.shards.pool import worker_pool
from streamvid.shards.preparing import Ready, prepare_video
from streamvid.shards.reader import check_framing, describe, open_sample, read_contents
from streamvid.shards.sets import join_additions
from streamvid.shards.staging import Staging, own_shards
from streamvid.shards.videos import open_stored, video_facts
from streamvid.shards.writer import Sample, ShardFile, VideoFacts

__all__ = [
    "SHARD_BYTES",
    "VERSION",
    "Index",
    "Location",
    "Ready",
    "Sample",
    "ShardFile",
    "Staging",
    "Stamp",
    "VideoFacts",
    "check_framing",
    "content_of",
    "cut_of",
    "describe",
    "join_additions",
    "open_sample",
    "open_stored",
    "own_shards",
    "prepare_video",
    "read_contents",
    "read_extent",
    "read_fields",
    "read_index",
    "read_indexes",
    "shard_name",
    "video_facts",
    "worker_pool",
]
