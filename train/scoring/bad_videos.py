"""Going on past videos that cannot be read."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import streamvid as sv
from streamvid.cli import printable
from streamvid.storage import RefusedError, StorageError

Result = TypeVar("Result")
_AT_ONCE = 512  # Videos that share a loader.


def each_good(
    rows: Sequence[int], work: Callable[[Sequence[int]], Iterable[Result]], faults: list[str]
) -> Iterator[tuple[int, Result]]:
    """Each good row with its result, in order. The errors of the others are added to `faults`.

    `work` gives a result for each row that it is handed. When it fails, the rest is halved until the cause is alone.
    """
    groups = [rows[first : first + _AT_ONCE] for first in range(0, len(rows), _AT_ONCE)][::-1]
    while groups:
        group, done = groups.pop(), 0
        try:
            for result in work(group):
                yield group[done], result
                done += 1
        except (sv.VideoError, sv.ShardError) as error:
            if isinstance(error, StorageError) and not isinstance(error, RefusedError):
                raise  # A store that is down says nothing of the video, and each of the others would wait for it too.
            if len(group) == 1:
                faults.append(str(error))
            else:
                middle = (done + len(group)) // 2
                groups += filter(None, [group[middle:], group[done:middle]])


def list_faults(faults: Sequence[str]) -> None:
    for fault in faults:
        print(f"Left out: {printable(fault)}", file=sys.stderr, flush=True)


def require_none(bad: int, videos: int) -> None:
    if bad:
        raise sv.VideoError(f"{bad:,} of the {videos:,} videos could not be read. Replace or remove those named above.")
