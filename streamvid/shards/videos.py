"""A stored video with its frame table."""

from typing import Any

from streamvid.shards.index import Location
from streamvid.shards.reader import open_sample
from streamvid.shards.writer import VideoFacts
from streamvid.video import FrameTable, damage_note, scan
from streamvid.video.sequence import warn_once


def _reported(stored: bytes, name: str) -> FrameTable:
    """The table of a video that was not packed, so that nothing has told of its damage yet."""
    table = FrameTable.from_bytes(stored)
    if note := damage_note(len(table), table.lost, table.flawed):
        warn_once(f"{name} is {note}.")
    return table


def open_stored(location: Location) -> tuple[Any, FrameTable]:
    """A sample's video as a seekable file whose reads are checked, and its frame table."""
    video, stored = open_sample(location, lambda file: scan(file).to_bytes())
    return video, FrameTable.from_bytes(stored) if location.table else _reported(stored, location.name)


def video_facts(table: FrameTable) -> VideoFacts:
    """What a shard stores about a video."""
    return VideoFacts(
        table.to_bytes(), len(table), round(table.duration_seconds * 1000), *table.upright_size, table.codec
    )
