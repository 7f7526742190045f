"""Dividing videos among jobs, and among a job's processes."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

from streamvid.errors import InputError, StreamvidError, require_type, require_whole
from streamvid.shards import Location

Item = TypeVar("Item")
Result = TypeVar("Result")
_IN_FLIGHT = 512


def video_key(location: Location, *method: object) -> str:
    """It changes with the video's bytes, and with `method`. A packed video keeps it when shards move."""
    stored = (location.json, location.table) if location.table else location.file.key(location.video_offset)
    return hashlib.sha256(ascii((location.source, stored, *method)).encode()).hexdigest()[:32]


def share_of(part: tuple[int, int] | None) -> tuple[int, int]:
    """Part I of N, counting from 0. Without one, the rank and world size that `torchrun` sets, or else (0, 1)."""
    if part is None:
        rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        part = (int(rank), int(world_size)) if rank.isdecimal() and world_size.isdecimal() else (0, 1)
    require_type(tuple | list, "a pair (I, N)", part=part)
    for number in part:
        require_whole(0, part=number)
    if len(part) != 2 or part[0] >= part[1]:
        raise InputError(f"part must be (I, N) with I from 0 to N - 1, not {part}.")
    return part[0], part[1]


def _unordered(work: Callable[[Item], Result], items: Sequence[Item], pool: Executor) -> Iterator[tuple[int, Result]]:
    waiting, running = enumerate(items), dict[Future[Result], int]()
    try:
        while True:
            running |= {pool.submit(work, item): place for place, item in islice(waiting, _IN_FLIGHT - len(running))}
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    except BrokenExecutor:
        raise StreamvidError("A worker died. Was memory short? Run this again, and it goes on from here.") from None
    finally:
        for future in running:
            future.cancel()


def each_result(
    work: Callable[[Item], Result], items: Sequence[Item], pool: Executor | None, title: str | None
) -> Iterator[tuple[int, Result]]:
    """Each video's place with its result, as they finish in the pool or in this process. A title shows progress."""
    results = _unordered(work, items, pool) if pool else enumerate(map(work, items))
    with tqdm(desc=title, total=len(items), unit=" videos", disable=not (title and items)) as bar:
        bar.mininterval = 0.1 if bar.disable or bar.fp.isatty() else 30  # A log gets few lines.
        for result in results:
            yield result
            bar.update()
