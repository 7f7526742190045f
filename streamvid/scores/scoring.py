"""Scoring every video of a dataset."""

import functools
import os
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Executor
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamvid.data.dataset import Dataset
from streamvid.data.matching import recording_times
from streamvid.data.rows import WHOLE
from streamvid.errors import ShardError, StorageError, VideoError, require_type
from streamvid.scores.jobs import each_result, share_of, video_key
from streamvid.scores.measure import measure
from streamvid.scores.table import Row, Table
from streamvid.shards import Location
from streamvid.storage import Patterns

_METHOD = 2  # Raised when the scores change, so that rows that were kept are measured again.


class Report(NamedTuple):
    """What `score` returns."""

    rows: list[Row]  # In the dataset's order: of all videos or, while some are waiting, of this part's.
    waiting: int  # Videos that other parts have yet to score.
    resumed: int  # Videos of this part whose rows an earlier run left.


def _rows(job: tuple[Location, list[slice]], tone_map: bool) -> list[Row]:
    location, spans = job
    try:
        measured, note = measure(location, spans, tone_map=tone_map)
        return [Row(location.source, scores, note) for scores in measured]
    except StorageError:  # It says nothing of the video, and the next would fail too.
        raise
    except (VideoError, ShardError) as error:
        return [Row(location.source, None, str(error))] * len(spans)


def _times(data: Dataset) -> dict[int, tuple[float, float]]:
    """For the rows that are only part of a source, by number, their start and end in it, as `annotate` reads them."""
    rows = data.rows
    cuts = recording_times(rows.videos, np.unique(rows.ids).tolist())
    times = {number: cuts[video] for number, video in enumerate(rows.ids.tolist()) if video in cuts}
    parts = np.flatnonzero(rows.spans_or_whole()[:, 1] != WHOLE)
    for number, (start, end) in zip(parts.tolist(), rows.take(parts).second_ranges().tolist(), strict=True):
        origin = times.get(number, (0, 0))[0]
        times[number] = origin + start, origin + end
    return times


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
        videos: A dataset, or what `sv.Dataset` takes: shards, URLs, a folder or video files. A dataset of spans,
            such as `data.shots()`, gets a row for each span.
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
        >>> rows = sv.score("shards", "scores.csv").rows
        >>> moving = [row.path for row in rows if row.scores and row.scores.motion > 0.05]
    """
    require_type(str | os.PathLike | None, "a path", out=out)
    require_type(Executor | None, "an executor", pool=pool)
    own, parts = share_of((0, 1) if out is None and part is None else part)
    table = None if out is None else Table(Path(out))
    data = videos if isinstance(videos, Dataset) else Dataset(videos)
    numbers, paths, by_video = dict[str, int](), set[str](), dict[int, list[str]]()
    for number, video in enumerate(data.rows.ids.tolist()):
        location = data.location(number)
        key = video_key(location, data.span(number), data.tone_map, _METHOD)
        if numbers.setdefault(key, number) == number:
            by_video.setdefault(video, []).append(key)
        paths.add(location.source)
    keys, own_videos, times = list(numbers), list(by_video.values())[own::parts], _times(data)
    share = sorted(chain.from_iterable(own_videos), key=numbers.__getitem__)

    def measured(done: Container[str]) -> Iterator[tuple[str, Row]]:
        wanted = [left for video in own_videos if (left := [key for key in video if key not in done])]
        jobs = [(data.location(numbers[left[0]]), [data.span(numbers[key]) for key in left]) for left in wanted]
        work, title = functools.partial(_rows, tone_map=data.tone_map), "Scoring" if progress else None
        for place, rows in each_result(work, jobs, pool, title):
            for key, row in zip(wanted[place], rows, strict=True):
                yield key, row._replace(seconds=times.get(numbers[key]), number=numbers[key])

    if table is None:
        rows = dict(measured(()))
        return Report([rows[key] for key in share], len(keys) - len(share), 0)

    if not overwrite:
        table.check_replaceable(paths)
    with table.journal((own, parts)) as record:
        done = {key for key, row in table.recorded() if row.scores}
        for key, row in measured(done):
            record(key, row)
    known = _known(table.recorded())
    waiting = sum(key not in known for key in keys)
    listed = [known[key]._replace(number=numbers[key]) for key in (share if waiting else keys)]
    if not waiting:
        if not overwrite:  # It may have been edited meanwhile.
            table.check_replaceable(paths)
        table.write(listed)
    return Report(listed, waiting, len(done.intersection(share)))
