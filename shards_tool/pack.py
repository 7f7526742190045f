"""`pack`: from a folder of videos to a set of shards."""

import contextlib
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from shards_tool.layouts import Entry, Listing
from shards_tool.layouts.listing import scrambled
from shards_tool.prepare import Outcome, Preparer, Ready, prepare_in_order
from streamvid import InputError, ShardError, VideoError
from streamvid.shards import ShardFile, Staging, Stamp, read_index
from streamvid.writer import SHARD_BYTES

DEFAULT_SHARDS = 100


def deal(entries: list[Entry], shards: int) -> list[list[Entry]]:
    """Spread every class and split evenly over the shards, and mix the order within each."""
    by_class = sorted(
        entries, key=lambda e: (sorted(e.sample.labels.items()), e.sample.splits, scrambled(e.sample.source))
    )
    return [sorted(by_class[number::shards], key=lambda e: scrambled(e.sample.source)) for number in range(shards)]


def _identify(folder: Path, listing: Listing, settings: object) -> tuple[str, str, int]:
    """Hashes of the input without and with its files' times, and its size. The first names the set."""
    content, times = hashlib.sha256(ascii((listing.layout, listing.classes, settings)).encode()), hashlib.sha256()
    sizes = {}
    for entry in listing.entries:
        if entry.file not in sizes:
            sizes[entry.file] = 0
            with contextlib.suppress(OSError):  # Reported later, with all other bad videos.
                status = (folder / entry.file).stat()
                sizes[entry.file] = status.st_size
                times.update(b"%d," % status.st_mtime_ns)
        content.update(ascii((entry.sample, entry.span, sizes[entry.file])).encode())
    times.update(content.digest())
    return content.hexdigest()[:32], times.hexdigest()[:16], sum(sizes.values())


def _is_whole(path: Path, videos: int) -> bool:
    try:
        return len(read_index(str(path))) == videos
    except ShardError:
        return False


def _store(shard: ShardFile, entry: Entry, ready: Ready) -> None:
    with ready.path.open("rb") as video:
        shard.add(entry.sample, video, ready.path.suffix[1:], ready.facts)
    if ready.temporary:
        ready.path.unlink()
    if ready.note:
        tqdm.write(f"{entry.name}: {ready.note}.")


def _summary(entries: list[Entry]) -> str:
    counts = Counter("".join(entry.sample.splits[:1]) or "with no split" for entry in entries)
    order = sorted(counts, key=lambda split: (("train", "val", "test", split).index(split), split))
    return ", ".join(f"{counts[split]:,} {split}" for split in order)


def pack(
    folder: Path,
    listing: Listing,
    out: Path,
    *,
    workers: int,
    shards: int | None = None,
    overwrite: bool = False,
    skip_bad: bool = False,
) -> str:
    """Write the listing's videos to shards in `out`, and return the pattern that names them."""
    set_id, job_id, total_bytes = _identify(folder, listing, shards)
    shards = min(shards or max(DEFAULT_SHARDS, math.ceil(total_bytes / SHARD_BYTES)), len(listing.entries))
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder.")
    staging = Staging(out, job_id, overwrite=overwrite, overwrite_option="--overwrite")
    staging.check_free()
    plan = dict(enumerate(deal(listing.entries, shards)))
    todo = {number: entries for number, entries in plan.items() if not _is_whole(staging.staged(number), len(entries))}
    if len(todo) < len(plan):
        print(f"Resuming: {len(plan) - len(todo)} of {len(plan)} shards are done already.")

    bad: dict[str, str] = {}
    queue = list(itertools.chain.from_iterable(todo.values()))
    with tqdm(total=len(queue), desc="Packing", unit=" videos", disable=None) as bar:
        outcomes: Iterator[Outcome] = prepare_in_order(queue, Preparer(folder), workers, bar.update)
        with contextlib.closing(outcomes):  # type: ignore[type-var]
            for number, entries in todo.items():
                with staging.shard(number, dataset=listing.layout, classes=listing.classes) as shard:
                    for entry, outcome in zip(entries, outcomes, strict=False):
                        if isinstance(outcome, str):
                            bad[entry.name] = outcome
                        else:
                            _store(shard, entry, outcome)
                    shard.finish(Stamp(set_id, number, shards))

    packed = [entry for entries in plan.values() for entry in entries if entry.name not in bad]
    report = "".join(f"\n  {name}: {cause}" for name, cause in sorted(bad.items()))
    if not packed:
        staging.discard()
        raise VideoError(f"None of the videos in {folder} can be packed:{report}")
    if bad and not skip_bad:
        raise VideoError(
            f"{len(bad):,} video(s) in {folder} cannot be packed:{report}\n"
            "No shard was put in place. Mend or remove them, or run again with --skip-bad to leave them out."
        )
    if bad:
        print(f"Left out {len(bad):,} video(s):{report}")
    pattern = staging.publish(list(plan), shards)
    staging.discard_other_jobs()
    print(f"Packed {len(packed):,} videos into {len(plan):,} shards: {_summary(packed)}.")
    return pattern
