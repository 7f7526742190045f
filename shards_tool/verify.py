"""`verify`: check every checksum, and that a set of shards is complete."""

import dataclasses
import os
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from streamvid import ShardError, StreamvidError, VideoError
from streamvid.cli import printable
from streamvid.shards import (
    Location,
    Stamp,
    check_framing,
    describe,
    join_additions,
    open_stored,
    read_index,
    read_indexes,
    shard_name,
    worker_pool,
)
from streamvid.storage import Patterns, expand
from streamvid.video import BT2020, audit, damage_note


class _Checked(NamedTuple):
    videos: int
    faults: list[str]
    notes: list[str]


def _check_sample(location: Location, decode: bool, *, format_1: bool) -> str:
    """Returns a note on damage that the video had before it was packed."""
    metadata = describe(location)["metadata"]
    video, table = open_stored(location)
    while video.read(1 << 23):
        pass
    if decode:
        table = dataclasses.replace(table, flawed=audit(video, table).flawed)
        if format_1 and "short_side" in metadata:
            if table.colorspace == BT2020:
                raise VideoError("it was resized from BT.2020, and so probably from HDR, with no tone mapping")
            if (np.diff(table.pts) == 1).any():  # The encoder put a frame that came too early one tick after the last.
                raise VideoError("it was resized from a clock that went back, so several frames have the same time")
    return damage_note(len(table), table.lost, table.flawed)


def _check_shard(url: str, decode: bool) -> _Checked:
    try:
        index = read_index(url)
        check_framing(index.file)
    except ShardError as error:
        return _Checked(0, [str(error)], [])
    checked = _Checked(len(index), [], [])
    for location in map(index.location, range(len(index))):
        try:
            if note := _check_sample(location, decode, format_1=bool(index.stamp) and index.contents is None):
                checked.notes.append(f"{location.name} came {note}.")
        except ShardError as error:
            checked.faults.append(str(error))
        except VideoError as error:
            checked.faults.append(f"{location.name} does not load right: {error}. Pack it again.")
    return checked


def verify(shards: Patterns, *, decode: bool, workers: int) -> str:
    """Any damage that videos came with and a line that says all is well, or ShardError with every fault."""
    urls = expand(shards)
    if folder := next(filter(os.path.isdir, urls), None):
        raise ShardError(f"{folder} holds no shards. Write some with: python -m shards_tool pack FOLDER")
    try:
        with worker_pool(min(workers, len(urls))) as pool:
            checks = [pool.submit(_check_shard, url, decode) for url in urls]
            results = [check.result() for check in tqdm(checks, "Verifying", unit=" shards", disable=None)]
    except BrokenProcessPool:
        raise StreamvidError("A worker died, so not all shards were checked. Was memory short?") from None
    faults = [fault for result in results for fault in result.faults]
    if all(result.videos or not result.faults for result in results):  # Every index could be read.
        join_additions(indexes := list(map(read_index, urls)))
        stamps = {index.stamp for index in indexes if index.stamp}
        for set_id, count in sorted({(stamp.set_id, stamp.shards) for stamp in stamps}):
            if absent := [shard_name(n, count) for n in range(count) if Stamp(set_id, n, count) not in stamps]:
                faults.append(f"{len(absent)} of a set's {count} shards are missing: {', '.join(absent[:20])}.")
        try:
            read_indexes(urls)
        except ShardError as error:
            faults.append(str(error))
    if faults:
        raise ShardError("\n  ".join([f"{len(faults)} fault(s):", *faults]))
    videos, notes = sum(result.videos for result in results), [note for result in results for note in result.notes]
    verdict = f"All is well: {len(urls):,} shards and {videos:,} videos{', all decoded' if decode else ''}."
    return "\n".join([*map(printable, notes), verdict])
