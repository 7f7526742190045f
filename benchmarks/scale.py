"""Large indexes, long runs and memory."""

import functools
import io
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context, set_start_method
from pathlib import Path

import numpy as np
import psutil

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.loading import TWO_STREAM, epoch, make_loader
from benchmarks.measure import Row, seconds
from benchmarks.shaping import table_operations
from streamvid.shards import Sample, ShardFile, Stamp, shard_name, video_facts
from streamvid.video import scan
from train import synthetic


def _memory() -> int:
    """Of this process and its children, with shared pages counted once, and shared memory that is in transit."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    private = 0
    for process in processes:
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        private += sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon")) * 1024
    return private + psutil.virtual_memory().shared


def _fork_by_default() -> None:
    """As in a script on Linux. A spawned process would spawn its workers too, and each would import torch."""
    set_start_method("fork", force=True)


def _alone(function: object, *arguments: object) -> str:
    """Run a measurement of memory in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn"), _fork_by_default) as pool:
        return pool.submit(function, *arguments).result()  # type: ignore[arg-type]


def _write_tiny_shard(folder: Path, video: bytes, shards: int, number: int) -> None:
    facts, classes = video_facts(scan(io.BytesIO(video))), {"class": [f"class number {n}" for n in range(400)]}
    shard = ShardFile(folder / shard_name(number, shards), number, dataset="tiny", classes=classes)
    for n in range(1000):
        sample = Sample(f"class number {n % 400}/video_{number:05d}_{n:06d}.mp4", {"class": n % 400}, ("train",))
        shard.add(sample, io.BytesIO(video), "mp4", facts)
    shard.finish(Stamp("tiny", number, shards))


def _open_and_resume(folder: Path) -> str:
    next(iter(make_loader(sv.Dataset(folder / "000.tar"), sv.Clip(2), size=None)))  # Loads the kernels.
    idle, began = _memory(), time.perf_counter()
    data = sv.Dataset(folder, "train")
    opening, alone, waits = time.perf_counter() - began, _memory() - idle, []
    for position in 0, len(data) - 1000:
        loader = make_loader(data, sv.Clip(2), size=None, workers=2)
        loader.load_state_dict(loader.state_dict() | {"position": position})
        batches = iter(loader)
        waits.append(seconds(functools.partial(next, batches)))
        with_workers = _memory() - idle
        loader.close()
    return (
        f"opens in {opening:.2f} s and {alone / 1e6:.0f} MB; {with_workers / 1e6:.0f} MB with two workers; "
        f"first batch after {waits[0]:.2f} s at an epoch's start, {waits[1]:.2f} s near its end"
    )


def _soak(folder: Path) -> str:
    readings = []
    for step, _ in enumerate(make_loader(sv.Dataset(folder), sv.Clip(2), size=None, workers=2, batch_size=100)):
        if step in (99, 499, 989):
            processes = [psutil.Process(), *psutil.Process().children()]
            readings.append(f"{_memory() / 1e6:.0f} MB and {sum(p.num_fds() for p in processes)} files")
    return "after 10,000, 50,000 and 99,000 samples: " + ", ".join(readings)


def _two_stream_memory(shards: Path) -> str:
    idle, peak = _memory(), 0
    loader = make_loader(sv.Dataset(shards), sv.Segments(16), workers=2, **TWO_STREAM)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(epoch(loader)[1])
        while not running.done():
            peak = max(peak, _memory())
            time.sleep(0.02)
    loader.close()
    return f"peak {(peak - idle) / 1e9:.2f} GB above idle, shared memory included"


def scale(inputs: Inputs) -> Iterator[Row]:
    synthetic.encode(inputs.scratch / "tiny.mp4", [np.zeros((16, 16, 3), np.uint8)] * 2, codec="mpeg4")
    video = (inputs.scratch / "tiny.mp4").read_bytes()
    for shards in 100, 1000:
        (folder := inputs.scratch / f"tiny-{shards}").mkdir()
        with ProcessPoolExecutor() as pool:
            list(pool.map(functools.partial(_write_tiny_shard, folder, video, shards), range(shards)))
        yield Row(f"Index of {1000 * shards:,} samples in {shards:,} shards", note=_alone(_open_and_resume, folder))
        if shards == 1000:
            yield Row("Shaping a million rows", note=table_operations(folder))
        if shards == 100:
            yield Row("Soak of 100,000 samples", note=_alone(_soak, folder))
        shutil.rmtree(folder)
    yield Row(
        "Two-stream loader, batch 32, two workers", note=_alone(_two_stream_memory, inputs.shards(inputs.action_folder))
    )
