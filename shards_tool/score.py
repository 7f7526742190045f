"""`score`: the table of scores, what was wrong with any video, and a picture."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

import cv2
import torch

from streamvid import Dataset, VideoError, scores
from streamvid.cli import printable, usable_cores
from streamvid.shards import worker_pool


def _use_one_thread() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


@contextlib.contextmanager
def video_workers(workers: int | None, videos: int) -> Iterator[Executor | None]:
    """Processes of one thread each, or None for this one. By default, the ranks on a machine share its cores."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    workers = min(workers or usable_cores() // (max(int(ranks), 1) if ranks.isdecimal() else 1), videos)
    before = torch.get_num_threads(), cv2.getNumThreads()
    _use_one_thread()  # Forked workers inherit it.
    try:
        with worker_pool(workers) if workers > 1 else contextlib.nullcontext() as pool:
            yield pool
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])


def list_faults(title: str, faults: list[tuple[str, str]]) -> None:
    if faults:
        lines = (f"  {printable(path)}: {printable(note)}" for path, note in faults)
        print(f"{len(faults):,} {title}:", *lines, sep="\n", flush=True)


def score(
    data: Dataset, out: Path, *, picture: bool, part: tuple[int, int] | None, workers: int | None, overwrite: bool
) -> None:
    with video_workers(workers, len(data)) as pool:
        report = scores.score(data, out, part=part, pool=pool, overwrite=overwrite, progress=True)
    rows, name = report.rows, printable(out)
    if report.resumed:
        print(f"{report.resumed:,} videos were scored by an earlier run.")
    list_faults(
        "damaged video(s), scored as they are", [(row.path, row.note) for row in rows if row.scores and row.note]
    )
    list_faults("bad video(s), with empty rows", [(row.path, row.note) for row in rows if not row.scores])
    if report.waiting:
        print(f"This part is done. The part that ends last writes {name}; {report.waiting:,} videos are left.")
        return
    if not any(row.scores for row in rows):
        raise VideoError("No video could be scored.")
    print(f"Wrote {name}, with {len(rows):,} rows.", flush=True)
    if shared := len(rows) - len({(row.path, row.seconds) for row in rows}):
        print(f"{shared:,} rows repeat an earlier row's path. For `annotate`, score each folder or set by itself.")
    if picture:
        from shards_tool.score_picture import draw, is_replaceable

        if overwrite or is_replaceable(out.with_suffix(".png")):
            draw(data, rows, out.with_suffix(".png"))
            print(f"Drew {printable(out.with_suffix('.png'))}.")
        else:
            print(f"Drew no picture, since {printable(out.with_suffix('.png'))} is another. --overwrite replaces it.")
