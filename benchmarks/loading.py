"""`sv.Loader` beside other decoders, alone and with whole pipelines."""

import contextlib
import functools
import io
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from sklearn.cluster import KMeans

import streamvid as sv
from benchmarks import decoders
from benchmarks.inputs import KINDS, Inputs
from benchmarks.kernels import FLOW_PEERS, opencv_flows
from benchmarks.measure import Row, cores, race
from streamvid import transforms as T
from streamvid.shards import open_stored
from streamvid.video import Selection
from tests.support import oracles

SIZE = (128, 171)
SAMPLERS = {"consecutive": sv.Clip(16), "segments": sv.Segments(16)}
TWO_STREAM: dict[str, Any] = {
    "size": 128,
    "transforms": [T.CornerCrop(112), T.RandomFlip()],
    "outputs": {"rank": T.RankPool(method="svr"), "flow": T.Flow()},
}
EGO: dict[str, Any] = {"size": 256, "transforms": [T.RandomCrop(224)], "outputs": {"chunks": T.EgoChunks()}}


def make_loader(data: sv.Dataset, sampler: sv.Sampler, **options: Any) -> sv.Loader:
    defaults: dict[str, Any] = {"batch_size": 32, "size": SIZE, "shuffle": True, "workers": 0, "device": "cpu"}
    return sv.Loader(data, sampler, **defaults | options)


def epoch(loader: sv.Loader) -> tuple[int, Any]:
    """A contender that runs the same epoch each time or, with workers, the next.

    Those decode into the following epoch. That is waited for, so each call pays for the start that it gives the next.
    """

    def run() -> None:
        if loader._workers == 0:
            loader.set_epoch(0)
        for _ in loader:
            pass
        workers: Any = loader._current_feed().workers
        while workers._count and workers._replies._data_queue.qsize() < workers._replies._tasks_outstanding:
            time.sleep(0.001)

    return len(loader.dataset), run


def _decoder_alone(loader: sv.Loader) -> tuple[int, Any]:
    """A contender that decodes an epoch's packets from memory, and converts nothing."""
    loader.set_epoch(0)
    jobs = []
    for batch in loader:
        for index, numbers in zip(batch.indices.tolist(), batch.frame_indices.tolist(), strict=True):
            video, table = open_stored(loader.dataset.location(index))
            jobs.append((Selection(table, numbers), io.BytesIO(video.read())))
    return len(jobs), lambda: [deque(selection.decode(video), 0) for selection, video in jobs]


def against_decoders(
    work: str,
    loader: sv.Loader,
    folder: Path,
    target: float | None,
    suffix: str = "",
    peers: tuple[str, ...] = (),
    ours: Callable[[], object] | None = None,
) -> Row:
    """The loader against the fastest peer, which gets the same frame numbers of the files in `folder`.

    `ours` stands in for an epoch of the loader.
    """
    loader.set_epoch(0)
    clips = [
        (folder / Path(source).with_suffix(suffix or Path(source).suffix), numbers.tolist(), frames)
        for batch in loader
        for source, numbers, frames in zip(batch.sources, batch.frame_indices, batch["rgb"], strict=True)
    ]

    def run(decode: decoders.Decode, check: bool = False) -> int:
        alike = 0
        for path, numbers, frames in clips:
            with contextlib.suppress(RuntimeError, IndexError, ValueError):  # A peer that miscounts frames fails.
                theirs = decode(path, numbers, (frames.shape[2], frames.shape[3]))
                alike += check and bool((theirs.float() - frames).abs().mean() < 5)
        return alike

    chosen = {name: decode for name, decode in decoders.available().items() if name in peers or not peers}
    contenders = {name: (len(clips), functools.partial(run, decode)) for name, decode in chosen.items()}
    if target and not ours:
        contenders["the decoder alone"] = _decoder_alone(loader)
    rates = race({"ours": (len(clips), ours) if ours else epoch(loader)} | contenders, 5 if target else 3)
    best = max(chosen, key=lambda name: rates[name].per_second)
    others = "".join(f"; {name} {rates[name].per_second:,.0f}/s" for name in contenders if name != best)
    return Row(
        work, rates["ours"], best, rates[best], target, f"{run(chosen[best], True)} of {len(clips)} clips alike{others}"
    )


def loader(inputs: Inputs) -> Iterator[Row]:
    folder = inputs.action_folder
    original, resized = inputs.shards(folder), inputs.shards(folder, "--resize", 128)
    unpacked = inputs.unpacked(resized)
    for (name, sampler), target in zip(SAMPLERS.items(), (6, 4), strict=True):
        yield against_decoders(
            f"Clips, {name}, original bytes", make_loader(sv.Dataset(original), sampler), folder, 1.7
        )
        small = make_loader(sv.Dataset(resized), sampler)
        yield against_decoders(
            f"Clips, {name}, `--resize 128`; peer on originals", small, folder, target, peers=("PyAV", "torchcodec")
        )
        yield against_decoders(
            f"Clips, {name}, `--resize 128`; peer on the same", small, unpacked, None, ".mp4", ("PyAV", "torchcodec")
        )


def video_kinds(inputs: Inputs) -> Iterator[Row]:
    for name, (size, frames, _) in KINDS.items():
        folder = inputs.generated(name)
        clips = make_loader(sv.Dataset(inputs.shards(folder)), sv.Clip(16), size=min(SIZE, size))
        yield against_decoders(
            f"Clips, {name}",
            clips,
            folder,
            2,
            peers=("torchcodec", "PyAV") if frames < 999 else ("torchcodec", "decord"),
        )
    data = sv.Dataset(inputs.shards(inputs.action_folder))
    for size_of_batch in 1, 128:
        clips = make_loader(data, sv.Clip(16), batch_size=size_of_batch)
        yield against_decoders(
            f"Clips, batches of {size_of_batch}", clips, inputs.action_folder, None, peers=("torchcodec", "PyAV")
        )


def two_stream(inputs: Inputs) -> Iterator[Row]:
    data = sv.Dataset(inputs.shards(inputs.action_folder), "test")
    ours, (peer, decode) = make_loader(data, sv.Segments(16), **TWO_STREAM), decoders.fastest()
    batch, counts = next(iter(ours)), data.column("frames")

    def theirs(make_flow: Any, samples: int) -> None:
        for source, numbers, index in list(zip(batch.sources, batch.frame_indices, batch.indices, strict=True))[
            :samples
        ]:
            held, slots = (
                (numbers[:, None] + torch.arange(-3, 4)).clamp(0, counts[index] - 2).unique(return_inverse=True)
            )
            windows = decode(inputs.action_folder / source, held.tolist(), SIZE)[slots][..., 8:120, 30:142]
            opencv_flows(make_flow, windows[:, 3], windows[:, 4])
            for window in windows:
                oracles.rank_svr(window)

    for name, samples, target in ("OpenCV DualTVL1, defaults", 2, 60), ("OpenCV DIS, medium", 8, None):
        rates = race({"ours": epoch(ours), name: (samples, functools.partial(theirs, FLOW_PEERS[name][0], samples))}, 3)
        yield Row("Whole two-stream samples", rates["ours"], f"{peer}, {name}, LinearSVR", rates[name], target)


def ego_chunks(inputs: Inputs) -> Iterator[Row]:
    """As `pack` stores EPIC's actions. The peer reads the same files."""
    shards = inputs.shards(inputs.head_camera_folder, "--resize", 256)
    ours, (peer, decode) = make_loader(sv.Dataset(shards), sv.Bursts(8, 6), **EGO), decoders.fastest()
    batch, files = next(iter(ours)), inputs.unpacked(shards)

    def theirs() -> None:
        for source, numbers in zip(batch.sources, batch.frame_indices, strict=True):
            bursts = decode(files / Path(source).with_suffix(".mp4"), numbers.tolist(), (256, 456)).unflatten(0, (8, 6))
            middles = oracles.grey(bursts[:, 3])
            steps = [
                oracles.opencv_homographies("orb", [a], b)[0, :2, 2] for a, b in zip(middles[1:], middles, strict=False)
            ]
            points = np.column_stack([np.cumsum([(0, 0), *steps], 0) / 456, np.linspace(0, 0.25, 8)])
            for burst in bursts[
                np.unique(KMeans(4, n_init=1, random_state=0).fit_predict(points), return_index=True)[1]
            ]:
                grey = oracles.grey(burst)
                matrices = oracles.opencv_homographies("orb", grey[:3] + grey[4:], grey[3])
                for frame, matrix in zip(
                    burst[[0, 1, 2, 4, 5]].permute(0, 2, 3, 1).contiguous().numpy(), matrices, strict=True
                ):
                    cv2.warpPerspective(frame, matrix, (224, 224))

    rates = race({"ours": epoch(ours), "theirs": (len(batch), theirs)}, 3)
    yield Row(
        "Whole ego-chunk samples",
        rates["ours"],
        f"{peer}, OpenCV ORB, scikit-learn",
        rates["theirs"],
        2,
    )


def _on_two_cores(run: Callable[[], object]) -> None:
    with cores(2):
        run()


def two_cores(inputs: Inputs) -> Iterator[Row]:
    actions, heads = inputs.action_folder, inputs.repeated(inputs.head_camera_folder, 16)
    longer, resized = inputs.shards(inputs.repeated(actions, 2)), ("--resize", 128)
    works: dict[str, tuple[Path, sv.Sampler, dict[str, Any]]] = {
        "Clips, segments": (longer, sv.Segments(16), {}),
        "Clips, `--resize 128`": (inputs.shards(inputs.repeated(actions, 4), *resized), sv.Clip(16), {}),
        "Whole two-stream samples": (longer, sv.Segments(16), TWO_STREAM),
        "Whole ego-chunk samples": (inputs.shards(heads, "--resize", 256), sv.Bursts(8, 6), EGO),
    }
    for (name, (shards, sampler, options)), batch_size in itertools.product(works.items(), (32, 8)):
        loader = functools.partial(make_loader, sv.Dataset(shards), sampler, batch_size=batch_size, **options)
        with loader(workers=2) as two:
            items, run = epoch(two)
            rates = race({"two": (items, functools.partial(_on_two_cores, run)), "one": epoch(loader())}, 3)
        yield Row(f"{name}, batch {batch_size}, two cores", rates["two"], "ours on one core", rates["one"], 1.8)
