"""`flow`: optical flow as denseflow's JPEG files."""

import functools
import json
import os
import shutil
from itertools import islice, pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np
import torch

from shards_tool.score import list_faults, video_workers
from shards_tool.unpack import _relative_path
from streamvid import Dataset, InputError, ShardError, VideoError, ops
from streamvid.cli import printable
from streamvid.scores import Frames, each_result, share_of
from streamvid.shards import Location, describe
from streamvid.storage import Lock

_RECORD = ".flow.json"
_QUALITY = 95  # As OpenCV's default, which denseflow leaves.
_BATCH = 4


class Settings(NamedTuple):
    bound: float
    size: int | None


def _claim(out: Path, data: Dataset, settings: Settings) -> None:
    """Take a folder that is new, empty, or was begun with the same videos and settings."""
    record, wanted = out / _RECORD, json.dumps(settings._asdict() | {"videos": data.fingerprint})
    out.mkdir(parents=True, exist_ok=True)
    # Listed first: another part writes the record before anything else.
    is_empty = all(path.name.startswith(_RECORD) for path in out.iterdir())
    if is_empty and not record.exists():
        (draft := out / f"{_RECORD}.{os.urandom(8).hex()}").write_text(wanted, encoding="utf-8")
        draft.replace(record)
    if not record.exists():
        raise InputError(f"{out} is not empty. Choose another folder with --out.")
    if record.read_text(encoding="utf-8", errors="replace") != wanted:
        raise InputError(f"{out} holds flow of other videos, or of another --bound or --size. Choose another --out.")


def _folder(location: Location) -> PurePosixPath:
    """The video's path less its suffix."""
    description = describe(location)
    if not location.table and location.video_size == location.file.size:  # A file may be named from anywhere.
        source = PurePosixPath(Path(location.source).as_posix())
        description["source"] = source.name if source.is_absolute() or ".." in source.parts else str(source)
    return _relative_path(description, location).with_suffix("")


def _folders(data: Dataset) -> list[PurePosixPath]:
    """A folder for each video. Where its own is taken, it gets the video's number."""
    paths = [_folder(data.location(number)) for number in range(len(data))]
    taken = {str(parent).casefold() for path in paths for parent in path.parents}
    for number, path in enumerate(paths):
        while str(path).casefold() in taken:
            path = path.with_name(f"{path.name}-{number}")
        taken.add(str(path).casefold())
        paths[number] = path
    return paths


def _write_pictures(frames: Frames, folder: Path, bound: float) -> int:
    pairs, count = pairwise(pixels for _, pixels in frames), 0
    while batch := list(islice(pairs, _BATCH)):
        flow = ops.tvl1(*(torch.from_numpy(np.stack(side)) for side in zip(*batch, strict=True)))
        for field in flow.add_(bound).mul_(255 / (2 * bound)).round_().clamp_(0, 255).byte().numpy():
            count += 1
            for axis, plane in zip("xy", field, strict=True):
                picture = cv2.imencode(".jpg", plane, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1]
                (folder / f"flow_{axis}_{count:05d}.jpg").write_bytes(picture)
    return count


def _write_video(job: tuple[Location, Path], settings: Settings) -> tuple[bool, str]:
    """Whether it was written, and a note. The folder appears only when it is complete."""
    location, folder = job
    draft, frames = folder.with_name(f".{folder.name}.part"), Frames(location, settings.size)
    if not (lock := Lock(draft.with_suffix(".lock"))).acquire():
        return False, "another job is writing it"
    try:
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            if not _write_pictures(frames, draft, settings.bound):
                return False, "it has only one frame"
            draft.rename(folder)
        return True, frames.damage
    except (VideoError, ShardError) as error:
        return False, str(error)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()


def flow(data: Dataset, out: Path, settings: Settings, *, part: tuple[int, int] | None, workers: int | None) -> None:
    """Write a folder of flow for each video that has none yet."""
    own, parts = share_of(part)
    share = [(data.location(n), out / folder) for n, folder in enumerate(_folders(data)) if n % parts == own]
    _claim(out, data, settings)
    jobs = [job for job in share if not job[1].exists()]
    with video_workers(workers, len(jobs)) as pool:
        results = each_result(functools.partial(_write_video, settings=settings), jobs, pool, "Writing flow")
        notes = sorted((jobs[place][0].source, note, written) for place, (written, note) in results if note)
    bad = [(path, note) for path, note, written in notes if not written]
    list_faults("damaged video(s), written as they are", [(path, note) for path, note, written in notes if written])
    list_faults("bad video(s), left out", bad)
    if share and len(bad) == len(share):
        raise VideoError("No video could be read.")
    earlier = f" {len(share) - len(jobs):,} were there from an earlier run." if len(jobs) < len(share) else ""
    count = len(jobs) - len(bad)
    print(f"Wrote the flow of {count:,} videos to {printable(out)}, with bound {settings.bound:g}.{earlier}")
