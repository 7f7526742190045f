"""Remote reads, large indexes, memory, packing and whole commands."""

import functools
import io
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context, set_start_method
from pathlib import Path

import av
import numpy as np
import psutil

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.loading import TWO_STREAM, epoch, make_loader
from benchmarks.measure import Row, race, seconds
from benchmarks.server import serving
from streamvid.machine import usable_cores
from streamvid.shards import Sample, ShardFile, Stamp, shard_name
from streamvid.video import scan
from streamvid.writer import video_facts
from train import synthetic


def _python(*arguments: object, **environment: str) -> int:
    """Run Python as a process, and return its peak resident bytes."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=quiet, stderr=quiet, env=os.environ | environment
    ) as process:
        peak, watched = 0, psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise sv.StreamvidError(f"python {' '.join(map(str, arguments))} failed.")
    return peak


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


def _serve(folder: Path, connection: object) -> None:
    with serving(folder, delay_seconds=0.05) as server:
        connection.send(server.url)  # type: ignore[attr-defined]
        connection.recv()  # type: ignore[attr-defined]


def remote(inputs: Inputs) -> Iterator[Row]:
    folder = inputs.scratch / "fourfold"  # An epoch of some length, since each starts with two round trips.
    folder.mkdir()
    for copy in range(4):
        (folder / str(copy)).symlink_to(inputs.action_folder.resolve())
    shards, (here, there) = inputs.shards(folder, "--shards", 10), get_context("spawn").Pipe()
    server = get_context("spawn").Process(target=_serve, args=(shards, there), daemon=True)
    server.start()
    datasets = {"remote": sv.Dataset(f"{here.recv()}/<000..009>.tar"), "local": sv.Dataset(shards)}
    for name, sampler in ("consecutive", sv.Clip(16)), ("segments", sv.Segments(16)):
        loaders = {where: make_loader(data, sampler, workers=1) for where, data in datasets.items()}
        rates = race({where: epoch(loader) for where, loader in loaders.items()}, 3)
        yield Row(
            f"Clips over HTTP with 50 ms a request, {name}",
            rates["remote"],
            "ours from local disk",
            rates["local"],
            0.8,
        )
        for loader in loaders.values():
            loader.close()
    here.send(None)
    plain = sv.Dataset(inputs.action_folder, storage=sv.Storage(inputs.scratch / "cache"))
    rates = race(
        {
            name: epoch(make_loader(data, sv.Clip(16)))
            for name, data in [("plain", plain), ("packed", sv.Dataset(inputs.shards(inputs.action_folder)))]
        },
        3,
    )
    yield Row(
        "Clips that streamvid did not pack, after the first epoch", rates["plain"], "ours from shards", rates["packed"]
    )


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
    return f"peak {(peak - idle) / 1e9:.2f} GB above idle, shared memory included (target: 1.5)"


def scale(inputs: Inputs) -> Iterator[Row]:
    synthetic.encode(inputs.scratch / "tiny.mp4", [np.zeros((16, 16, 3), np.uint8)] * 2, codec="mpeg4")
    video = (inputs.scratch / "tiny.mp4").read_bytes()
    for shards in 100, 1000:
        (folder := inputs.scratch / f"tiny-{shards}").mkdir()
        with ProcessPoolExecutor() as pool:
            list(pool.map(functools.partial(_write_tiny_shard, folder, video, shards), range(shards)))
        yield Row(f"Index of {1000 * shards:,} samples in {shards:,} shards", note=_alone(_open_and_resume, folder))
        if shards == 100:
            yield Row("Soak of 100,000 samples", note=_alone(_soak, folder))
        shutil.rmtree(folder)
    yield Row(
        "Two-stream loader, batch 32, two workers", note=_alone(_two_stream_memory, inputs.shards(inputs.action_folder))
    )


def _decode_once(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].thread_count = 1
        for _ in container.decode(video=0):
            pass


def _ffmpeg(out: Path, path: Path) -> None:
    settings = ["-an", "-vf", "scale=-2:128", "-c:v", "mpeg4", "-g", "4", "-qmin", "2", "-qmax", "2", "-threads", "1"]
    start = ["ffmpeg", "-y", "-v", "quiet", "-nostdin", "-threads", "1", "-filter_threads", "1", "-i", str(path)]
    subprocess.run([*start, *settings, str(out / f"{path.stem}.mp4")], check=True)


def packing(inputs: Inputs) -> Iterator[Row]:
    folder, out = inputs.action_folder, inputs.scratch / "packing"
    paths = sorted(folder.glob("*/*"))
    (tenfold := inputs.scratch / "tenfold").mkdir()
    for copy in range(10):
        (tenfold / str(copy)).symlink_to(folder.resolve())

    def pack(source: Path, *options: object) -> int:
        return _python("-m", "shards_tool", "pack", source, "--out", out, "--overwrite", *options)

    def in_pool(work: object) -> None:
        with ProcessPoolExecutor(usable_cores()) as pool:
            list(pool.map(work, paths))  # type: ignore[arg-type]

    rates = race({"ours": (len(paths), lambda: pack(folder)), "bare": (len(paths), lambda: in_pool(_decode_once))}, 3)
    yield Row(
        "`pack`, original bytes, all cores",
        rates["ours"],
        "one bare decode",
        rates["bare"],
        1 / 1.5,
        "ours is the whole process",
    )
    if shutil.which("ffmpeg"):
        theirs = functools.partial(in_pool, functools.partial(_ffmpeg, out))
        rates = race({"ours": (len(paths), lambda: pack(folder, "--resize", 128)), "ffmpeg": (len(paths), theirs)}, 1)
        yield Row("`pack --resize 128`, all cores", rates["ours"], "parallel ffmpeg commands", rates["ffmpeg"], 1)
    figures = []
    for source in folder, tenfold:
        began, peak = time.perf_counter(), pack(source)
        figures.append(f"{time.perf_counter() - began:.1f} s and {peak / 1e6:.0f} MB")
    yield Row(f"`pack` of {len(paths):,} and of {10 * len(paths):,} videos", note=", then ".join(figures))


def commands(inputs: Inputs) -> Iterator[Row]:
    shards, run = inputs.shards(inputs.action_folder), inputs.scratch / "run"
    lines: dict[str, list[object]] = {
        "import torch": ["-c", "import torch"],
        "shards_tool --help": ["-m", "shards_tool", "--help"],
        "train.run --help": ["-m", "train.run", "--help"],
        "shards_tool info": ["-m", "shards_tool", "info", shards],
        "train.run, small, to the end of one step": [
            "-m",
            "train.run",
            "--stream",
            shards,
            "--preset",
            "small",
            "--max-steps",
            1,
            "--out",
            run,
            "--overwrite",
        ],
        "train.predict, one clip": ["-m", "train.predict", run / "best.pt", next(inputs.action_folder.glob("*/*"))],
    }
    for name, rate in race({name: (1, functools.partial(_python, *line)) for name, line in lines.items()}, 3).items():
        yield Row(f"`{name}`", note=f"{1 / rate.per_second:.2f} s")
    cold = seconds(lambda: _python("-m", "streamvid", "doctor", shards, NUMBA_CACHE_DIR=str(inputs.scratch / "numba")))
    yield Row("`streamvid doctor`, compiling every kernel", note=f"{cold:.1f} s")
