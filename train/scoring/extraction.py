"""Saving a model's features, in a file for each video."""

import argparse
import contextlib
import dataclasses
import hashlib
import io
import itertools
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

import streamvid as sv
from streamvid.scores import video_key
from streamvid.storage import Lock, replacing
from train.engine import ranks as job
from train.engine.checkpoint import Checkpoint
from train.options import hop_of, open_dataset, windows_of
from train.recipes import Recipe, TestView, finetune
from train.scoring import bad_videos

_SETTINGS = "features.json"
_NAME_BYTES = 200


class _Extractor(NamedTuple):
    recipe: Recipe
    network: nn.Module
    features: Callable[[Mapping[str, Tensor]], Tensor]


def _checkpoint(options: argparse.Namespace) -> Checkpoint | None:
    if not options.checkpoint:
        if not options.backbone:
            raise sv.InputError("Name a checkpoint, or pass --backbone NAME.")
        return None
    for name in "backbone", "weights", "frames", "size":
        if getattr(options, name):
            raise sv.InputError(f"--{name} is for a bare backbone. Leave it out, or leave out the checkpoint.")
    return Checkpoint.load(options.checkpoint)


def _extractor(saved: Checkpoint | None, options: argparse.Namespace, device: torch.device) -> _Extractor:
    if saved:
        model = saved.model(device).eval()
        return _Extractor(saved.recipe, model, model.features)
    changes = {name: value for name in ("backbone", "frames", "size") if (value := getattr(options, name))}
    preset = dataclasses.replace(finetune.PRESETS["small"], streams="rgb", **changes)
    recipe, backbone = preset.pretrained(options.weights)
    return _Extractor(recipe, backbone.to(device).eval(), lambda outputs: backbone(outputs["rgb"]).float().mean(1))


def file_names(sources: Sequence[str]) -> list[str]:
    """Each video's path with `.npz` added, kept inside the folder. Those that would clash are numbered from 0."""

    def safe(part: str) -> str:
        plain = re.sub(r'[\x00-\x1f\\:*?"<>|]|^\.', "_", part)
        return plain.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")

    names = ["/".join(safe(part) for part in source.split("/") if part) or "_" for source in sources]
    while (counts := Counter(map(str.casefold, names))).most_common(1)[0][1] > 1:
        numbers = {name: itertools.count() for name, count in counts.items() if count > 1}
        names = [f"{name}.{next(numbers[name.casefold()])}" if name.casefold() in numbers else name for name in names]
    return [f"{name}.npz" for name in names]


def _settings(extractor: _Extractor, options: argparse.Namespace) -> dict[str, Any]:
    """All that decides a video's features."""
    weights = hashlib.sha256()
    for values in extractor.network.state_dict().values():
        weights.update(values.cpu().numpy().tobytes())
    return {
        "weights": weights.hexdigest()[:32],
        "preprocessing": {name: value for name, value in vars(extractor.recipe).items() if name != "backbone"},
        "window": options.window,
        "hop": hop_of(options),
    }


def _require_same(out: Path, settings: dict[str, Any], files: list[Path]) -> None:
    """Raise unless what the folder holds under our names was made in the same way."""
    path = out / _SETTINGS
    if not path.exists():
        if file := next(filter(Path.exists, files), None):
            raise sv.InputError(f"train.extract has no record of writing {file}. Choose another --out.")
        return
    try:
        before = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        before = {}
    if before.keys() != settings.keys():
        raise sv.InputError(f"train.extract did not write {path}. Choose another --out.")
    if differing := [name for name, value in json.loads(json.dumps(settings)).items() if value != before[name]]:
        raise sv.InputError(f"The features in {out} differ in their {' and '.join(differing)}. Choose another --out.")


def _stamp(data: sv.Dataset, row: int) -> list[str]:
    """For a file's ZIP comment: where its video lies, which stays when that is changed, and what the video holds."""
    location, span = data.location(row), data.span(row)
    place = Path(location.file.place or os.path.realpath(location.file.url)).parent
    origin = hashlib.sha256(ascii((location.source, str(place), span)).encode()).hexdigest()[:32]
    return [origin, video_key(location, span)]


def _is_done(file: Path, data: sv.Dataset, row: int) -> bool:
    """Whether the file is of this video as it is now. Raises if it is another's."""
    if not file.exists():
        return False
    try:
        with zipfile.ZipFile(file) as archive:
            origin, key = archive.comment.decode().split()
    except (zipfile.BadZipFile, ValueError):
        raise sv.InputError(f"train.extract did not write {file}. Delete it, or choose another --out.") from None
    stamp = _stamp(data, row)
    if origin != stamp[0] and key != stamp[1]:
        raise sv.InputError(f"{file} holds the features of another video or span. Delete it, or choose another --out.")
    return key == stamp[1]


def _write(file: Path, arrays: dict[str, Any], stamp: list[str]) -> None:
    np.savez(content := io.BytesIO(), **arrays)
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = " ".join(stamp).encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as new:
        new.write(content.getbuffer())


@torch.no_grad()
def _rows(extractor: _Extractor, loader: sv.Loader, ranks: job.Ranks) -> Iterator[NDArray[np.float32]]:
    for batch in loader:
        with ranks.autocast():
            features = extractor.features(batch.outputs)
        yield from features.float().cpu().numpy()


def _arrays(
    extractor: _Extractor, videos: sv.Dataset, options: argparse.Namespace, ranks: job.Ranks
) -> Iterator[dict[str, Any]]:
    """What each video's file holds, as soon as its last window is done."""
    data, counts = windows_of(videos, options)
    spans = zip(data.column("start"), data.column("end"), strict=True)
    batch_size = options.batch_size or (32 if ranks.device.type == "cuda" else 4)
    loading = {"batch_size": batch_size, "device": ranks.device, "workers": options.workers, "rank": 0, "world_size": 1}
    with extractor.recipe.loader(data, TestView(), **loading) as loader:
        rows = _rows(extractor, loader, ranks)
        for count in counts:
            start, end = np.array(list(itertools.islice(spans, count))).T
            yield {"features": np.stack(list(itertools.islice(rows, count))), "start": start, "end": end}


def extract(options: argparse.Namespace) -> None:
    out, lock = options.out, Lock(options.out / ".extracting.lock")
    with job.join(options.device) as ranks, contextlib.ExitStack() as held:
        saved = _checkpoint(options)
        # Another fold's test split holds the checkpoint's training videos.
        fold = options.fold or (saved.fold if saved and options.split != "all" else 1)
        data = open_dataset(options, options.split, fold)
        extractor = _extractor(saved, options, ranks.device)
        files = [out / name for name in file_names(data.column("path").tolist())]
        held.callback(lock.release)
        if ranks.any(ranks.is_first and not lock.acquire())[0]:
            raise sv.InputError(f"Another train.extract is writing to {out}. Wait for it, or choose another --out.")
        _require_same(out, settings := _settings(extractor, options), files)
        done = torch.tensor([_is_done(file, data, row) for row, file in enumerate(files)], dtype=torch.int32)
        missing = (ranks.total(done) == 0).nonzero()[:, 0]
        if ranks.is_first:
            with replacing(out / _SETTINGS) as file:
                file.write(json.dumps(settings, indent=2).encode())
        ranks.any(False)  # No file is written before the settings that vouch for it.
        own = missing[ranks.rank :: ranks.world_size].tolist()
        faults: list[str] = []
        results = bad_videos.each_good(own, lambda rows: _arrays(extractor, data.select(rows), options, ranks), faults)
        for row, arrays in tqdm(results, total=len(own), unit=" videos", disable=not ranks.is_first):
            _write(files[row], arrays, _stamp(data, row))
        ranks.wait()
        bad_videos.list_faults(faults)
        bad = int(ranks.total(torch.tensor(len(faults))))
        ranks.say(
            f"Saved the features of {len(missing) - bad:,} videos in {out}; {len(files) - len(missing):,} were there."
        )
        ranks.any(False)  # Under torchrun, a rank that fails has the others killed.
    bad_videos.require_none(bad, len(files))
