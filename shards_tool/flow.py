"""`flow`: optical flow as denseflow's JPEG files."""

import functools
import hashlib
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
from shards_tool.unpack import relative_path
from streamvid import Dataset, InputError, ShardError, VideoError, ops
from streamvid.cli import printable
from streamvid.scores import Frames, each_result, share_of, video_key
from streamvid.shards import Location, describe
from streamvid.storage import Lock

_RECORD = ".flow.json"
_STAMPS = ".flow.videos"  # Apart from the pictures, since readers count the files of a folder.
_QUALITY = 95  # As OpenCV's default, which denseflow leaves.
_BATCH = 4


class Settings(NamedTuple):
    bound: float
    size: int | None


class _Stamp(NamedTuple):
    """Which video a folder's flow is of."""

    folder: str
    origin: str  # It stays when the video is changed in its place.
    key: str


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _write_whole(path: Path, text: str) -> None:
    (draft := path.with_name(f"{path.name}.{os.urandom(8).hex()}")).write_text(text, encoding="utf-8")
    draft.replace(path)


def _stamps(out: Path) -> list[_Stamp]:
    """Those of the folders that are there."""
    try:
        stamps = [_Stamp(*json.loads(path.read_bytes())) for path in sorted((out / _STAMPS).glob("*.json"))]
        return [stamp for stamp in stamps if (out / stamp.folder).exists()]
    except (ValueError, TypeError):
        raise InputError(f"The records in {out / _STAMPS} are damaged. Choose another --out.") from None


def _claim(out: Path, settings: Settings) -> None:
    """Take a folder that is new, empty, or was begun with the same settings."""
    record, wanted = out / _RECORD, json.dumps(settings._asdict())
    out.mkdir(parents=True, exist_ok=True)
    # Listed first: another part writes the record before anything else.
    is_empty = all(path.name.startswith(_RECORD) for path in out.iterdir())
    if is_empty and not record.exists():
        _write_whole(record, wanted)
    if not record.exists():
        raise InputError(f"{out} is not empty. Choose another folder with --out.")
    if record.read_text(encoding="utf-8", errors="replace") != wanted:
        raise InputError(f"{out} holds flow of another --bound or --size. Choose another --out.")
    (out / _STAMPS).mkdir(exist_ok=True)


def _folder(location: Location) -> PurePosixPath:
    """The video's path less its suffix."""
    description = describe(location)
    if not location.table and location.video_size == location.file.size:  # A file may be named from anywhere.
        source = PurePosixPath(Path(location.source).as_posix())
        description["source"] = source.name if source.is_absolute() or ".." in source.parts else str(source)
    return relative_path(description, location).with_suffix("")


def _origin(location: Location) -> str:
    place = location.file.place or os.path.realpath(location.file.url)
    return _digest(location.source, str(Path(place).parent))


def _plan(locations: list[Location], earlier: list[_Stamp], out: Path) -> list[_Stamp]:
    """A folder for each video: the one that it had, or its own, which gets the video's number where it is taken."""
    stamps = [_Stamp(str(_folder(location)), _origin(location), video_key(location)) for location in locations]
    kept, unclaimed = dict[int, _Stamp](), set(earlier)
    for field in "key", "origin":  # Clips of one recording share an origin, so those that are unchanged choose first.
        offered = dict[str, list[_Stamp]]()
        for old in sorted(unclaimed, reverse=True):
            offered.setdefault(getattr(old, field), []).append(old)
        for number, stamp in enumerate(stamps):
            if number not in kept and (olds := offered.get(getattr(stamp, field))):
                unclaimed.remove(old := olds.pop())
                kept[number] = old._replace(key=stamp.key)
    parents = {str(parent).casefold() for stamp in stamps + earlier for parent in PurePosixPath(stamp.folder).parents}
    written = {old.folder.casefold() for old in earlier}
    wanted = {stamp.folder.casefold() for number, stamp in enumerate(stamps) if number not in kept}
    if clash := (wanted & {old.folder.casefold() for old in unclaimed}) | (parents & written):
        raise InputError(f"{out / min(clash)} holds the flow of another video. Delete it, or choose another --out.")
    taken = parents | written
    for number, stamp in enumerate(stamps):
        if number not in kept:
            folder = stamp.folder
            while folder.casefold() in taken:
                folder = f"{folder}-{number}"
            taken.add(folder.casefold())
            kept[number] = stamp._replace(folder=folder)
    return [kept[number] for number in range(len(stamps))]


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


def _write_video(job: tuple[Location, _Stamp], out: Path, settings: Settings) -> tuple[bool, str]:
    """Whether it was written, and a note. The folder appears only when it is complete."""
    location, stamp = job
    folder, record, text = out / stamp.folder, out / _STAMPS / f"{_digest(stamp.folder)}.json", json.dumps(stamp)
    draft, frames = folder.with_name(f".{folder.name}.part"), Frames(location, settings.size)
    if not (lock := Lock(draft.with_suffix(".lock"))).acquire():
        return False, "another job is writing it"
    try:
        if folder.exists() and not record.exists():
            return False, f"{folder} holds something else"
        if not folder.exists() or record.read_text(encoding="utf-8") != text:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            if not _write_pictures(frames, draft, settings.bound):
                return False, "it has only one frame"
            if folder.exists():  # Of the video as it was. It leaves whole, so that a kill leaves no part of it.
                shutil.rmtree(stale := draft.with_suffix(".old"), ignore_errors=True)
                shutil.rmtree(folder.rename(stale))
            _write_whole(record, text)
            draft.rename(folder)
        return True, frames.damage
    except (VideoError, ShardError) as error:
        return False, str(error)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()


def flow(data: Dataset, out: Path, settings: Settings, *, part: tuple[int, int] | None, workers: int | None) -> None:
    """Write a folder of flow for each video that is new, changed or was bad."""
    own, parts = share_of(part)
    _claim(out, settings)
    locations, earlier = [data.location(number) for number in range(len(data))], _stamps(out)
    share, done = list(zip(locations, _plan(locations, earlier, out), strict=True))[own::parts], set(earlier)
    jobs = [job for job in share if job[1] not in done]
    work = functools.partial(_write_video, out=out, settings=settings)
    with video_workers(workers, len(jobs)) as pool:
        results = each_result(work, jobs, pool, "Writing flow")
        notes = sorted((jobs[place][0].source, note, written) for place, (written, note) in results if note)
    bad = [(path, note) for path, note, written in notes if not written]
    list_faults("damaged video(s), written as they are", [(path, note) for path, note, written in notes if written])
    list_faults("bad video(s), left out", bad)
    if share and len(bad) == len(share):
        raise VideoError("No video could be read.")
    resumed = f" {len(share) - len(jobs):,} were there from an earlier run." if len(jobs) < len(share) else ""
    count = len(jobs) - len(bad)
    print(f"Wrote the flow of {count:,} videos to {printable(out)}, with bound {settings.bound:g}.{resumed}")
