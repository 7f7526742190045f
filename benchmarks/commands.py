"""The commands, as whole processes."""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import psutil

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, race, seconds
from streamvid.machine import usable_cores

_UNTIL_THE_FIRST_BATCH = """
import multiprocessing, os
from train import run
from train.engine import stepper
def leave(*_):
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)
stepper.Stepper.step = leave
run.main()
"""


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

    def write(videos: list[Path] = paths) -> None:
        with sv.ShardWriter(inputs.scratch / "written", overwrite=True) as writer:
            for path in videos:
                writer.write(path)

    rates = race({"ours": (len(paths), write), "bare": (len(paths), lambda: list(map(_decode_once, paths)))}, 3)
    yield Row("`sv.ShardWriter`, one core", rates["ours"], "one bare decode", rates["bare"])
    web = sorted(inputs.h264_folder.glob("*.mp4"))
    contenders = {"ours": lambda: write(web), "bare": lambda: list(map(_decode_once, web))}
    rates = race({name: (len(web), work) for name, work in contenders.items()}, 3)
    yield Row("`sv.ShardWriter`, H.264, one core", rates["ours"], "one bare decode", rates["bare"])
    figures = []
    for source in folder, inputs.repeated(folder, 10):
        began, peak = time.perf_counter(), pack(source)
        figures.append(f"{time.perf_counter() - began:.1f} s and {peak / 1e6:.0f} MB")
    yield Row(f"`pack` of {len(paths):,} and of {10 * len(paths):,} videos", note=", then ".join(figures))


def commands(inputs: Inputs) -> Iterator[Row]:
    shards, run, tool = inputs.shards(inputs.action_folder), inputs.scratch / "run", ["-m", "shards_tool"]
    training = ["--stream", shards, "--max-steps", 1, "--overwrite", "--preset"]
    first_batch = ["-c", _UNTIL_THE_FIRST_BATCH, "--out", inputs.scratch / "unused", *training]
    lines: dict[str, list[object]] = {
        "`import torch`": ["-c", "import torch"],
        "`shards_tool --help`": [*tool, "--help"],
        "`train.run --help`": ["-m", "train.run", "--help"],
        "`shards_tool info`": [*tool, "info", shards],
        "`shards_tool verify`": [*tool, "verify", shards],
        "`shards_tool preview`": [*tool, "preview", shards, "--out", inputs.scratch / "preview.png"],
        "`train.run`, small: to the first batch": [*first_batch, "small"],
        "`train.run`, paper: to the first batch": [*first_batch, "paper"],
        "`train.run`, small: one step, saved and plotted": ["-m", "train.run", *training, "small", "--out", run],
        "`train.predict`, one clip": ["-m", "train.predict", run / "best.pt", next(inputs.action_folder.glob("*/*"))],
        "`train.evaluate`, 10 views of the test split": ["-m", "train.evaluate", run / "best.pt", "--stream", shards],
    }
    for name, rate in race({name: (1, functools.partial(_python, *line)) for name, line in lines.items()}, 3).items():
        yield Row(name, note=f"{1 / rate.per_second:.2f} s")
    unpacking = seconds(lambda: _python(*tool, "unpack", shards, "--out", inputs.scratch / "unpacked"))
    yield Row("`shards_tool unpack`", note=f"{unpacking:.2f} s")
    cold = seconds(lambda: _python("-m", "streamvid", "doctor", shards, NUMBA_CACHE_DIR=str(inputs.scratch / "numba")))
    yield Row("`streamvid doctor`, compiling every kernel", note=f"{cold:.1f} s")
