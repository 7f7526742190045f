"""`pack`: from a folder of videos to a set of shards."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from shards_tool.layouts import Entry, Listing
from shards_tool.layouts.listing import scrambled
from shards_tool.prepare import Preparer, Ready, prepare_in_order
from shards_tool.transcode import BYTES_PER_SECOND_AND_SIDE_SQUARED
from streamvid import InputError, ShardError, VideoError
from streamvid.shards import Index, ShardFile, Staging, Stamp, read_index, shard_name
from streamvid.writer import SHARD_BYTES

DEFAULT_SHARDS = 100


def _mixed(entry: Entry) -> bytes:
    return scrambled(f"{entry.sample.source}{entry.span or ''}")


def deal(entries: list[Entry], numbers: range) -> dict[int, list[Entry]]:
    """Spread every class and split evenly over the shards, and mix the order within each."""
    by_class = sorted(entries, key=lambda e: (sorted(e.sample.labels.items()), e.sample.splits, _mixed(e)))
    return {number: sorted(by_class[i :: len(numbers)], key=_mixed) for i, number in enumerate(numbers)}


def _plan(entries: list[Entry], shards: int, part: int, parts: int) -> dict[int, list[Entry]]:
    """The entries of each shard that this part writes."""
    own = range(part, shards, parts)
    if not any(entry.span for entry in entries):
        return {number: dealt for number, dealt in deal(entries, range(shards)).items() if number in own}
    # A recording belongs to one part, or every part would have to decode it.
    files = set(sorted({entry.file for entry in entries}, key=scrambled)[part::parts])
    return deal([entry for entry in entries if entry.file in files], own)


def _shard_count(entries: list[Entry], source_bytes: int, short_side: int | None) -> int:
    size: float = source_bytes
    if short_side and all(entry.span for entry in entries):
        seconds = sum(entry.span[1] - entry.span[0] for entry in entries if entry.span)
        size = seconds * short_side**2 * BYTES_PER_SECOND_AND_SIDE_SQUARED
    # A little over the aim is better than a set that the usual pattern no longer covers.
    return DEFAULT_SHARDS if size < 1.25 * DEFAULT_SHARDS * SHARD_BYTES else math.ceil(size / SHARD_BYTES)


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


def _index(path: Path) -> Index | None:
    try:
        return read_index(str(path))
    except ShardError:
        return None


def _is_whole(path: Path, videos: int) -> bool:
    return (index := _index(path)) is not None and len(index) == videos


def _belongs(path: Path, set_id: str) -> bool:
    return (index := _index(path)) is not None and index.stamp is not None and index.stamp.set_id == set_id


def _store(shard: ShardFile, entry: Entry, ready: Ready) -> None:
    sample = entry.sample
    if ready.short_side:
        sample = dataclasses.replace(sample, metadata={**sample.metadata, "short_side": ready.short_side})
    with ready.path.open("rb") as video:
        shard.add(sample, video, ready.path.suffix[1:], ready.facts)
    if ready.short_side:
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
    resize: int | None = None,
    part: tuple[int, int] = (0, 1),
    overwrite: bool = False,
    skip_bad: bool = False,
) -> str:
    """Write the listing's videos to shards in `out`, and return the pattern that names the whole set.

    With `part` = (i, n), write only the i-th of n shares. The jobs need not run at the same time.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder.")
    resize = resize or listing.resize
    set_id, job_id, source_bytes = _identify(folder, listing, (shards, resize, part[1]))
    shards = min(shards or _shard_count(listing.entries, source_bytes, resize), len(listing.entries))
    if part[1] > shards:
        raise InputError(f"{shards} shards cannot be packed in {part[1]} parts. Use fewer parts or more --shards.")
    plan = _plan(listing.entries, shards, *part)
    staging = Staging(out, f"{job_id}-{part[0]}", overwrite=overwrite, overwrite_option="--overwrite")
    others = [out / shard_name(number, shards) for number in range(shards) if number not in plan]
    staging.check_free(allowed=frozenset(path.name for path in others if _belongs(path, set_id)))
    preparer = Preparer(folder, resize, staging.path / "spool")
    unwritten = {
        number: entries for number, entries in plan.items() if not _is_whole(staging.staged(number), len(entries))
    }
    if len(unwritten) < len(plan):
        print(f"Resuming: {len(plan) - len(unwritten)} of {len(plan)} shards are done already.")

    bad: dict[str, str] = {}
    queue = list(itertools.chain.from_iterable(unwritten.values()))
    with tqdm(total=len(queue), desc="Packing", unit=" videos", disable=None) as bar:
        outcomes = prepare_in_order(queue, preparer, workers, bar.update)
        with contextlib.closing(outcomes):
            for number, entries in unwritten.items():
                with staging.shard(number, dataset=listing.layout, classes=listing.classes) as shard:
                    for entry, outcome in zip(entries, outcomes, strict=False):
                        if isinstance(outcome, str):
                            bad[entry.name] = outcome
                        else:
                            _store(shard, entry, outcome)
                    shard.finish(Stamp(set_id, number, shards))

    packed = [entry for entries in plan.values() for entry in entries if entry.name not in bad]
    report = "".join(f"\n  {name}: {cause}" for name, cause in sorted(bad.items()))
    if bad and not packed:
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
    if part[1] == 1:
        staging.discard_other_jobs()
    print(f"Packed {len(packed):,} videos into {len(plan):,} shards: {_summary(packed)}.")
    return pattern
