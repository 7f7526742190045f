"""`verify`: check every checksum, and that a set of shards is complete."""

import os
from concurrent.futures.process import BrokenProcessPool

from tqdm import tqdm

from shards_tool.pool import worker_pool
from streamvid import ShardError, StreamvidError, VideoError
from streamvid.dataset import open_video
from streamvid.shards import (
    Location,
    Patterns,
    Stamp,
    check_framing,
    describe,
    expand,
    read_index,
    read_indexes,
    shard_name,
)
from streamvid.video import Selection


def _check_sample(location: Location, decode: bool) -> None:
    describe(location)
    video, table = open_video(location)
    while video.read(1 << 23):
        pass
    if decode:
        for _ in Selection(table, range(len(table))).decode(video):
            pass


def _check_shard(url: str, decode: bool) -> tuple[Stamp | None, int, list[str]]:
    """Its stamp, its number of videos, and its faults."""
    try:
        index = read_index(url)
        check_framing(index.file)
    except ShardError as error:
        return None, 0, [str(error)]
    faults = []
    for location in map(index.location, range(len(index))):
        try:
            _check_sample(location, decode)
        except ShardError as error:
            faults.append(str(error))
        except VideoError as error:
            faults.append(f"{location.name} cannot be decoded: {error}.")
    return index.stamp, len(index), faults


def verify(shards: Patterns, *, decode: bool, workers: int) -> str:
    """A line that says all is well, or ShardError with every fault."""
    urls = expand(shards)
    if folder := next(filter(os.path.isdir, urls), None):
        raise ShardError(f"{folder} holds no shards. Write some with: python -m shards_tool pack FOLDER")
    try:
        with worker_pool(min(workers, len(urls))) as pool:
            checks = [pool.submit(_check_shard, url, decode) for url in urls]
            results = [check.result() for check in tqdm(checks, "Verifying", unit=" shards", disable=None)]
    except BrokenProcessPool:
        raise StreamvidError("A worker died, so not all shards were checked. Was memory short?") from None
    faults = [fault for _, _, found in results for fault in found]
    stamps = {stamp for stamp, _, _ in results if stamp is not None}
    if all(count or not found for _, count, found in results):  # Every index could be read.
        for set_id, count in sorted({(stamp.set_id, stamp.shards) for stamp in stamps}):
            if absent := [shard_name(n, count) for n in range(count) if Stamp(set_id, n, count) not in stamps]:
                faults.append(f"{len(absent)} of a set's {count} shards are missing: {', '.join(absent[:20])}.")
        try:
            read_indexes(urls)
        except ShardError as error:
            faults.append(str(error))
    if faults:
        raise ShardError("\n  ".join([f"{len(faults)} fault(s):", *faults]))
    videos = sum(count for _, count, _ in results)
    return f"All is well: {len(urls):,} shards and {videos:,} videos{', all decoded' if decode else ''}."
