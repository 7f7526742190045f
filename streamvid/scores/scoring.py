"""Scoring every video of a dataset."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

from streamvid.data.dataset import Dataset
from streamvid.errors import ShardError, StorageError, VideoError, require_type
from streamvid.scores.jobs import each_result, share_of
from streamvid.scores.measure import measure
from streamvid.scores.table import Row, Table
from streamvid.shards import Location
from streamvid.storage import Patterns

_METHOD = 1  # Raised when the scores change, so that rows that were kept are measured again.


class Report(NamedTuple):
    rows: list[Row]  # In the dataset's order: of all videos or, while some are waiting, of this part's.
    waiting: int  # Videos that other parts have yet to score.
    resumed: int  # Videos of this part whose rows an earlier run left.


def _key(location: Location, tone_map: bool) -> str:
    """It changes with the video's bytes, and with how they are measured. A packed video keeps it when shards move."""
    stored = (location.json, location.table) if location.table else location.file.key(location.video_offset)
    return hashlib.sha256(ascii((location.source, stored, tone_map, _METHOD)).encode()).hexdigest()[:32]


def _row(location: Location, tone_map: bool) -> Row:
    try:
        return Row(location.source, *measure(location, tone_map=tone_map))
    except StorageError:  # It says nothing of the video, and the next would fail too.
        raise
    except (VideoError, ShardError) as error:
        return Row(location.source, None, str(error))


def _known(recorded: Iterable[tuple[str, Row]]) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for key, row in recorded:
        if row.scores or key not in rows:
            rows[key] = row
    return rows


def score(
    videos: Dataset | Patterns,
    out: str | os.PathLike[str] | None = None,
    *,
    part: tuple[int, int] | None = None,
    pool: Executor | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Report:
    """Measure each video's motion, camera and cuts, in one pass over its frames. `scores.Scores` gives the units.

    Args:
        videos: A dataset, or what `sv.Dataset` takes: shards, URLs, a folder or video files.
        out: A CSV file for the table. Rows are kept beside it as they come, so a call that was killed goes on
            where it stopped, and a later one scores only new, changed and bad videos.
        part: (I, N) scores every Nth video from the Ith, and the part that ends last writes `out`. With `out`,
            the default under `torchrun` is the rank and the world size.
        pool: An executor to score in, such as a `ProcessPoolExecutor`. The default is this process.
        overwrite: Replace `out` even if it holds something else.
        progress: Show a progress bar.

    Returns:
        A report whose `rows` have `path`, `scores` and `note`. A bad video has no scores, and its note says why.

    Raises:
        InputError: If `out` holds something else, or another job is writing the same part of it.
        ShardError: If the videos cannot be found or reached.

    Example:
        >>> rows = sv.score("videos/", "scores.csv").rows
        >>> moving = [row.path for row in rows if row.scores and row.scores.motion > 0.05]
    """
    require_type(str | os.PathLike | None, "a path", out=out)
    require_type(Executor | None, "an executor", pool=pool)
    own, parts = share_of((0, 1) if out is None and part is None else part)
    table = None if out is None else Table(Path(out))
    data = videos if isinstance(videos, Dataset) else Dataset(videos)
    numbers, paths = dict[str, int](), set[str]()  # Each video's first row in the dataset, by its key.
    for number, location in enumerate(map(data.location, range(len(data)))):
        numbers.setdefault(_key(location, data.tone_map), number)
        paths.add(location.source)
    keys = list(numbers)
    share = keys[own::parts]

    def measured(wanted: list[str]) -> Iterator[tuple[str, Row]]:
        work, title = functools.partial(_row, tone_map=data.tone_map), "Scoring" if progress else None
        results = each_result(work, [data.location(numbers[key]) for key in wanted], pool, title)
        return ((wanted[place], row._replace(number=numbers[wanted[place]])) for place, row in results)

    if table is None:
        rows = dict(measured(share))
        return Report([rows[key] for key in share], len(keys) - len(share), 0)

    if not overwrite:
        table.check_replaceable(paths)
    with table.journal((own, parts)) as record:
        done = {key for key, row in table.recorded() if row.scores}
        wanted = [key for key in share if key not in done]
        for key, row in measured(wanted):
            record(key, row)
    known = _known(table.recorded())
    waiting = sum(key not in known for key in keys)
    listed = [known[key]._replace(number=numbers[key]) for key in (share if waiting else keys)]
    if not waiting:
        if not overwrite:  # It may have been edited meanwhile.
            table.check_replaceable(paths)
        table.write(listed)
    return Report(listed, waiting, len(share) - len(wanted))
