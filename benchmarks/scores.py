"""`sv.score` beside a bare decode, Farneback and PySceneDetect, on one core."""

import functools
import importlib.util
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, race
from streamvid.video import open_video
from tests.support import videos
from tests.support.filming import film
from train import synthetic

_FPS = 25
_SIZES = (128, 128), (240, 320), (320, 180), (360, 640)
_RATES = "pan", "tilt", "roll", "zoom"


def _frames(path: Path) -> Iterator[av.VideoFrame]:
    with path.open("rb") as file, open_video(file) as stream:
        for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
            yield from packet.decode()


def _decode(paths: list[Path]) -> int:
    return sum(1 for path in paths for _ in _frames(path))


def _scene_cuts(path: Path) -> list[float]:
    scenedetect = importlib.import_module("scenedetect")
    scenes = scenedetect.detect(str(path), scenedetect.ContentDetector(), backend="pyav")
    av.logging.set_level(None)  # It turns FFmpeg's messages on.
    return [start.seconds for start, _ in scenes[1:]]


def _farneback_and_cuts(paths: list[Path]) -> None:
    """Flow at 2 frames a second and full size, as curation pipelines score motion, and then cuts."""
    for path in paths:
        with path.open("rb") as file, open_video(file) as stream:
            step = max(round((stream.guessed_rate or _FPS) / 2), 1)
        for a, b in pairwise(frame.to_ndarray(format="gray") for frame in islice(_frames(path), 0, None, step)):
            np.linalg.norm(cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0), axis=2).mean()
        _scene_cuts(path)


def joined(paths: list[Path], out: Path, seed: int = 0) -> list[float]:
    """Write the first 0.8 to 2 s of each clip, in a random order, as one video. Returns the times of the joins."""
    rng, starts = np.random.default_rng(seed), [0]

    def frames() -> Iterator[Any]:
        for number in rng.permutation(len(paths)):
            starts.append(starts[-1])
            for frame in islice(_frames(paths[number]), int(rng.integers(20, 50))):
                starts[-1] += 1
                yield frame.to_ndarray(width=320, height=240, format="rgb24")

    synthetic.encode(out, frames(), codec="mpeg4", qmax="4")
    with out.open("rb") as file, open_video(file) as stream:
        return [start / float(stream.guessed_rate or _FPS) for start in starts[1:-1]]


def _found(cuts: list[float], joins: list[float]) -> str:
    hits = sum(any(abs(cut - join) < 0.05 for cut in cuts) for join in joins)
    return f"{hits} found and {len(cuts) - hits} others"


def _our_cuts(paths: list[Path]) -> list[float]:
    return [cut for row in sv.score(sv.Dataset.of_files(paths)).rows if row.scores for cut in row.scores.cut_seconds]


def _has_peer() -> bool:
    return importlib.util.find_spec("scenedetect") is not None


def _sets(inputs: Inputs) -> dict[str, list[Path]]:
    actions, web = sorted(inputs.action_folder.glob("*/*")), inputs.web_files
    sets = {"web clips": web, "head-camera clips": inputs.head_camera_files, "action clips": actions[::3]}
    return {name: paths for name, paths in sets.items() if paths}


def scores(inputs: Inputs) -> Iterator[Row]:
    has_peer, call = _has_peer(), functools.partial
    for name, paths in _sets(inputs).items():
        few = paths[:: -(-len(paths) // 10)]
        count, work = _decode(few), f"Frames scored, {name}"
        peers: dict[str, tuple[Any, float]] = {"one bare decode": (call(_decode, few), 0.5)}
        if has_peer:
            peers["Farneback and PySceneDetect"] = call(_farneback_and_cuts, few), 3
        ours = call(sv.score, sv.Dataset.of_files(few))
        for peer, (theirs, target) in peers.items():
            rates = race({"ours": (count, ours), peer: (count, theirs)}, 3 if target < 1 else 1)
            yield Row(work, rates["ours"], peer, rates[peer], target)


def _camera_errors(pictures: list[Any], scratch: Path) -> list[float]:
    """Film each picture twice, with an object in view. A video's error is the worst of its four rates."""
    rng, errors = np.random.default_rng(0), []
    for number, picture in enumerate(pictures * 2):
        size, fps = _SIZES[rng.integers(len(_SIZES))], int(rng.choice([8, 12, 15, 24, 30, 60]))
        rates = dict(
            zip(_RATES, rng.choice([-1, 1], 4) * np.geomspace(0.04, 0.4)[rng.integers(50, size=4)], strict=True)
        )
        thing = cv2.resize(pictures[(number + 1) % len(pictures)][:256, :256], [min(size) // 3] * 2)
        frames = film(picture, size, fps, 1.5, thing=thing, view=0.6, **rates)
        path = videos.write(scratch / f"filmed-{number}.mp4", frames, fps=fps, preset="ultrafast", crf=20)
        found = sv.score(path).rows[0].scores
        errors.append(max(abs(getattr(found, name) / rate - 1) for name, rate in rates.items()))
    return errors


def score_errors(inputs: Inputs) -> Iterator[Row]:
    has_peer, errors = _has_peer(), np.array(_camera_errors(inputs.pictures, inputs.scratch))
    note = f"worst of the four: median {np.median(errors):.1%}; within 10% in {(errors <= 0.1).sum()}"
    yield Row(f"Pan, tilt, roll and zoom at once, in {len(errors)} videos of a known camera", note=note)
    for name, paths in _sets(inputs).items():
        joins = joined(paths, video := inputs.scratch / f"{name} joined.avi")
        peer = f"; PySceneDetect, {_found(_scene_cuts(video), joins)}" if has_peer else ""
        yield Row(f"Cuts at {len(joins)} joins of {name}", note=_found(_our_cuts([video]), joins) + peer)
    paths = inputs.head_camera_files
    peer = f"; PySceneDetect, {sum(len(_scene_cuts(path)) for path in paths)}" if has_peer else ""
    yield Row("Cuts in the head-camera clips, which have none", note=f"{len(_our_cuts(paths))}{peer}")
