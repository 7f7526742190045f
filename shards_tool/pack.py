"""`pack`: from a folder of videos to a set of shards."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from shards_tool.layouts import Earlier, Entry, Listing
from shards_tool.layouts.listing import scrambled
from shards_tool.prepare import Preparer, prepare_in_order
from shards_tool.salvage import Staged, Versions, index_of, record_inputs, salvage
from shards_tool.sources import Encoding, version_of
from streamvid import InputError, VideoError
from streamvid.cli import printable
from streamvid.shards import SHARD_BYTES, VERSION, Ready, ShardFile, Staging, Stamp, shard_name
from streamvid.video import BYTES_PER_SECOND_AND_SIDE_SQUARED

DEFAULT_SHARDS = 100


class Base(NamedTuple):
    """The set that new shards are added to."""

    shards: int = 0
    set_ids: tuple[str, ...] = ()  # All that it has had, the latest last.


def _mixed(entry: Entry) -> bytes:
    return scrambled(entry.key)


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


def _shard_count(entries: list[Entry], source_bytes: int, short_side: int | None, usual: int) -> int:
    size: float = source_bytes
    if short_side and all(entry.span for entry in entries):
        seconds = sum(entry.span[1] - entry.span[0] for entry in entries if entry.span)
        size = seconds * short_side**2 * BYTES_PER_SECOND_AND_SIDE_SQUARED
    # A little over the aim is better than a set that the usual pattern no longer covers.
    return usual if size < 1.25 * usual * SHARD_BYTES else math.ceil(size / SHARD_BYTES)


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        return version_of(path)
    except (FileNotFoundError, PermissionError):  # Reported later, with all other bad videos.
        return None


def _identify(listing: Listing, versions: Versions, settings: object) -> tuple[str, str]:
    """Hashes of the input without and with its files' times. The first names the set, and the second the job."""
    content = hashlib.sha256(ascii((listing.layout, listing.classes, settings)).encode())
    for entry in listing.entries:
        content.update(ascii((entry.sample, entry.span, (versions[entry.file] or [0])[0])).encode())
    job = hashlib.sha256(content.digest() + ascii((VERSION, versions)).encode())
    return content.hexdigest()[:32], job.hexdigest()[:16]


def _is_whole(path: Path, videos: int) -> bool:
    return (index := index_of(path)) is not None and len(index) == videos


def _belongs(path: Path, set_id: str) -> bool:
    return (index := index_of(path)) is not None and index.stamp is not None and index.stamp.set_id == set_id


@contextlib.contextmanager
def _unchanged(path: Path, version: object) -> Iterator[None]:
    """Raise unless the source is, after the block, the file that was planned with and decoded."""
    try:
        yield
    finally:
        if _version(path) != version:
            raise InputError(f"{path} changed while it was packed. Run the same command again to go on.")


def _store(shard: ShardFile, entry: Entry, ready: Ready | Staged, preparer: Preparer) -> None:
    encoding, made, extension = preparer.encoding, dict[str, float](), Path(entry.file).suffix[1:]
    if encoding.fps and (preparer.folder / entry.file).is_dir():
        made["frames_per_second"], extension = float(encoding.fps), "mov"
    if encoding.short_side:
        made["short_side"], extension = encoding.short_side, "mp4"
    sample = dataclasses.replace(entry.sample, metadata={**entry.sample.metadata, **made})
    if isinstance(ready, Staged):
        ready.copy_to(shard, sample, extension)
        return
    with ready.path.open("rb") as video:
        shard.add(sample, video, extension, ready.facts, ready.source_content)
    if made:
        ready.path.unlink()
    for note in filter(None, ready.notes):
        tqdm.write(printable(f"{entry.name}: {note}."))


def _write(
    plan: dict[Stamp, list[Entry]],
    listing: Listing,
    staging: Staging,
    preparer: Preparer,
    versions: Versions,
    workers: int,
    base: Base,
) -> dict[str, str]:
    """Stage the shards that are not staged yet. Returns why each bad video is bad, by its name."""
    unwritten = {stamp: own for stamp, own in plan.items() if not _is_whole(staging.staged(stamp.number), len(own))}
    if len(unwritten) < len(plan):
        print(f"Resuming: {len(plan) - len(unwritten)} of {len(plan)} shards are done already.")
    queue = list(itertools.chain.from_iterable(unwritten.values()))
    record_inputs(staging, versions, preparer.encoding)
    if staged := salvage(staging, queue, versions, preparer.encoding):
        print(f"Resuming: {len(staged):,} of {len(queue):,} videos to pack are done already, and are only copied.")
    queue, bad = [entry for entry in queue if entry.key not in staged], {}
    with (
        tqdm(total=len(queue), desc="Packing", unit=" videos", disable=None) as bar,
        contextlib.closing(prepare_in_order(queue, preparer, workers, bar.update)) as outcomes,
    ):
        for stamp, entries in unwritten.items():
            shard = staging.new_shard(
                stamp.number,
                dataset=listing.layout,
                classes=listing.classes,
                extends=base.set_ids,
                made_splits=listing.made_splits,
            )
            try:
                for entry in entries:
                    outcome = staged.get(entry.key) or next(outcomes)
                    with _unchanged(preparer.folder / entry.file, versions[entry.file]):
                        if isinstance(outcome, str):
                            bad[entry.name] = outcome
                        else:
                            _store(shard, entry, outcome, preparer)
                staging.finish(shard, stamp)
            finally:
                shard.abandon()
        next(outcomes, None)  # Lets the workers end in peace.
    staging.discard_other_jobs()
    return bad


def _summary(entries: list[Entry]) -> str:
    counts = Counter("".join(entry.sample.splits[:1]) or "with no split" for entry in entries)
    order = sorted(counts, key=lambda split: (("train", "val", "test", split).index(split), split))
    return ", ".join(f"{counts[split]:,} {split}" for split in order)


def pack(
    folder: Path,
    listing: Listing,
    staging: Staging,
    *,
    workers: int,
    shards: int | None = None,
    encoding: Encoding = Encoding(),
    skip_bad: bool = False,
    earlier: Earlier | None = None,
    base: Base,
) -> str:
    """Write the listing's videos, or the share that is `staging`'s part, and return the pattern of the whole set.

    The jobs of a set's parts need not run at the same time.
    """
    resize, (part, parts) = encoding.short_side or listing.resize, staging.part
    encoding = dataclasses.replace(encoding, short_side=resize)
    versions = {file: _version(folder / file) for file in dict.fromkeys(entry.file for entry in listing.entries)}
    set_id, job_id = _identify(listing, versions, (shards, encoding, parts, *base.set_ids))
    source_bytes = sum(version[0] for version in versions.values() if version)
    usual = 1 if base.shards else DEFAULT_SHARDS
    shards = min(shards or _shard_count(listing.entries, source_bytes, resize, usual), len(listing.entries))
    if parts > shards:
        raise InputError(f"{shards} shards cannot be packed in {parts} parts. Use fewer parts or more --shards.")
    plan = {base.shards + number: own for number, own in _plan(listing.entries, shards, part, parts).items()}
    shards += base.shards
    if base.shards and shard_name(0, shards) != shard_name(0, base.shards):
        raise InputError(
            f"{shards:,} shards need longer names than those in {staging.folder}. Use fewer --shards, "
            "or pack all videos again with --overwrite, which keeps their splits."
        )
    names = [shard_name(number, shards) for number in range(shards)]
    others = [staging.folder / name for number, name in enumerate(names) if number not in plan]
    staging.check_free(names, allowed=frozenset(p.name for p in others if base.shards or _belongs(p, set_id)))
    staging.begin(job_id)
    stamped = {Stamp(set_id, number, shards): entries for number, entries in plan.items()}
    bad = _write(stamped, listing, staging, Preparer(folder, encoding, staging.path / "spool"), versions, workers, base)

    packed = [entry for entries in plan.values() for entry in entries if entry.name not in bad]
    report = "".join(f"\n  {printable(name)}: {cause}" for name, cause in sorted(bad.items()))
    if bad and not packed:
        staging.discard()
        if base.shards and skip_bad:
            print(f"Nothing to add. Left out {len(bad):,} video(s):{report}")
            return staging.pattern(base.shards)
        raise VideoError(f"None of the videos in {folder} can be packed:{report}")
    if bad and not skip_bad:
        raise VideoError(
            f"{len(bad):,} video(s) in {folder} cannot be packed:{report}\n"
            "No shard was put in place. Mend or remove them, or run again with --skip-bad to leave them out."
            + (" Only --skip-bad keeps the other parts: a change to the videos makes a new set." if parts > 1 else "")
        )
    if bad:
        print(f"Left out {len(bad):,} video(s):{report}")
    if earlier and parts > 1:
        earlier.remember(staging.folder)
    pattern = staging.publish(list(plan), shards)
    if all(_belongs(path, set_id) for path in others):
        Earlier.forget(staging.folder)
    print(f"Packed {len(packed):,} videos into {len(plan):,} shards: {_summary(packed)}.")
    if base.shards:
        print(f"The range {printable(staging.pattern(base.shards))} still names only the earlier videos.")
    return pattern
