"""What a checkpoint makes of plain files, whole or window by window, as text or JSON."""

import argparse
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

import streamvid as sv
from streamvid.cli import printable
from streamvid.labels import find_videos
from train.engine import ranks as job
from train.marks import mark_for
from train.options import windows_of
from train.scoring import bad_videos, timeline
from train.scoring.ensemble import Ensemble

Named = TypeVar("Named", bound=str | os.PathLike[str])
_FEW = 8  # For so few samples, starting workers takes longer than decoding.


def video_files(paths: Iterable[Named]) -> list[Named | str]:
    """With each folder replaced by the videos below it, sorted."""
    files: list[Named | str] = []
    for path in paths:
        if not path or not (folder := Path(path)).is_dir():
            files.append(path)
        else:
            files += [str(folder / name) for name in find_videos(folder)]
    return files


def _guesses(ensemble: Ensemble, found: Mapping[str, Tensor], top: int) -> list[dict[str, Any]]:
    """For each row, each head's likeliest classes."""
    heads = {}
    for head, values in found.items():
        best, names = values.topk(min(top, values.shape[1])), ensemble.class_names(head)
        heads[head] = [
            [{"name": names[i], "probability": p} for p, i in zip(*row, strict=True)]
            for row in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]
    return [dict(zip(heads, row, strict=True)) for row in zip(*heads.values(), strict=True)]


def _lines(result: dict[str, Any], heads: Sequence[str]) -> list[str]:
    if "segments" in result:
        return [
            f"{timeline.clock(one['start'])} to {timeline.clock(one['end'])}  {one['name']} {one['probability']:.3f}"
            for one in result["segments"]
        ]
    return [
        f"{head}: " + ", ".join(f"{one['name']} {one['probability']:.3f}" for one in result[head]) for head in heads
    ]


def _results(
    ensemble: Ensemble, files: Sequence[str], options: argparse.Namespace
) -> Iterator[tuple[dict[str, Any], timeline.Timeline | None]]:
    data, counts = windows_of(sv.Dataset.of_files(files), options)
    starts, ends = data.column("start"), data.column("end")  # Most bad files fail here, before any work is done.
    workers = 0 if options.workers is None and len(data) <= _FEW else options.workers
    found = ensemble.probabilities(data, clips=options.clips, crops=options.crops, workers=workers)
    guesses, head, first = _guesses(ensemble, found, options.top), list(found)[-1], 0
    names = ensemble.class_names(head)
    for file, count in zip(files, counts, strict=True):
        rows = slice(first, first := first + count)
        if not options.window:
            yield {"video": file, **guesses[rows.start]}, None
            continue
        line = timeline.Timeline(file, starts[rows], ends[rows], found[head][rows].numpy(), names, options.window)
        spans = zip(line.starts.tolist(), line.ends.tolist(), guesses[rows], strict=True)
        windows = [{"start": start, "end": end, **guess} for start, end, guess in spans]
        yield {"video": file, "segments": [one._asdict() for one in line.segments()], "windows": windows}, line


def predict(options: argparse.Namespace) -> None:
    files = video_files(options.videos)
    if options.plot and not options.window:
        raise sv.InputError("--plot draws a timeline, which needs --window SECONDS.")
    if options.plot and len(files) > timeline.MAX_DRAWN_VIDEOS:
        raise sv.InputError(f"--plot draws up to {timeline.MAX_DRAWN_VIDEOS} videos, not {len(files):,}. Name fewer.")
    mark = options.plot and mark_for(options.plot, "predict", "plot")
    with job.join(options.device) as ranks:
        if not ranks.is_first:
            return
        ensemble, faults = Ensemble([options.checkpoint], job.Ranks(ranks.device)), list[str]()
        good = bad_videos.each_good(
            range(len(files)), lambda rows: _results(ensemble, [files[row] for row in rows], options), faults
        )
        results = [result for _, result in good]
    if faults and len(files) == 1:
        raise sv.VideoError(faults[0])
    if options.json:
        print(json.dumps([result for result, _ in results], indent=2), flush=True)
    else:
        for result, _ in results:
            lines = [result["video"], *_lines(result, ensemble.models[0].reported)]
            print(*map(printable, lines), sep="\n  ", flush=True)
    if options.plot and results:
        timeline.draw([line for _, line in results if line], options.plot, mark=mark)
    bad_videos.list_faults(faults)
    bad_videos.require_none(len(faults), len(files))
