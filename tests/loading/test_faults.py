"""Bad videos, and the lives of worker processes."""

import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

import streamvid as sv
from tests.support import videos


def make(data, **options):
    return sv.Loader(data, sv.Clip(4), **{"batch_size": 4, "shuffle": True, "workers": 0, "device": "cpu"} | options)


def workers():
    return [child for child in psutil.Process().children() if "multiprocessing." not in " ".join(child.cmdline())]


def shared_memory():
    return set(Path("/dev/shm").glob("torch_*"))


@pytest.fixture
def damaged(own_shards):
    """A dataset whose videos 0, 7 and 8 are damaged."""
    data = sv.Dataset(own_shards)
    for location in map(data.location, (0, 7, 8)):
        with Path(location.file.url).open("r+b") as file:
            file.seek(location.video_offset)
            file.write(bytes(location.video_size))
    return data


@pytest.mark.parametrize("count", [0, 2])
def test_a_bad_video_raises_one_line_that_names_shard_and_video(damaged, count):
    with pytest.raises(sv.ShardError, match=r"^\S*00[01]\.tar: \S+\.mp4 fails its checksum[^\n]*$"):
        list(make(damaged, workers=count))
    assert not workers()


def test_replacement_is_flagged_reproducible_and_keeps_ranks_in_step(damaged, data, caplog):
    def rows(batches):
        return [
            (int(b.indices[r]), bool(b.valid[r]), int(b.labels["class"][r]), b["rgb"][r].sum().item())
            for b in batches
            for r in range(len(b))
        ]

    alone = rows(make(damaged, on_error="replace"))
    assert caplog.text.count("takes its place") >= 3
    for ours, healthy in zip(alone, rows(make(data)), strict=True):
        assert (
            (not ours[1] and ours[2] == data.labels["class"][ours[0]]) if healthy[0] in (0, 7, 8) else ours == healthy
        )
    per_rank = [
        list(make(damaged, on_error="replace", batch_size=2, rank=rank, world_size=2, workers=1)) for rank in range(2)
    ]
    assert rows(batch for step in zip(*per_rank, strict=True) for batch in step) == alone
    with pytest.raises(sv.ShardError, match="over the error_budget of 2"):
        list(make(damaged, on_error="replace", error_budget=2))


def test_undecodable_plain_files_are_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(sv.VideoError, match=r"empty\.mp4 cannot be decoded: the file is empty"):
        list(make(sv.Dataset(tmp_path)))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_start_method_works_after_decoding_in_the_parent(data, method):
    options = {"transforms": [lambda clips, ctx: clips // 2]}  # As in a notebook, where nothing can be pickled.
    expected = [batch["rgb"] for batch in make(data, **options)]
    with make(data, workers=1, start_method=method, **options) as loader:
        torch.testing.assert_close([batch["rgb"] for batch in loader], expected)


def test_leaving_a_loop_leaves_no_process_or_shared_memory(data):
    before, loader = shared_memory(), make(data, workers=2)
    for _ in loader:
        assert len(workers()) == 2
        break
    assert not workers() and shared_memory() == before
    list(loader)
    del loader
    gc.collect()
    assert not workers()


def test_a_killed_worker_is_an_error(data):
    with pytest.raises((RuntimeError, OSError, EOFError)):
        for _ in make(data, workers=2, batch_size=1):
            for worker in workers()[:1]:
                worker.kill()
            time.sleep(0.05)
    assert not workers()


def test_ctrl_c_leaves_nothing_behind(shards):
    program = f"""
import signal
import streamvid as sv
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits an ignored SIGINT.
loader = sv.Loader(sv.Dataset({str(shards)!r}), sv.Clip(4), workers=2)
while True:
    for _ in loader:
        print(flush=True)
"""
    before = shared_memory()
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        process.stdout.readline()
        children = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert len(children) == 2 and not psutil.wait_procs(children, timeout=20)[1] and shared_memory() == before


def test_memory_and_open_files_stay_flat_through_ten_thousand_samples_and_errors(damaged, caplog):
    caplog.set_level("ERROR", "streamvid")
    process, loader, readings = psutil.Process(), make(damaged, on_error="replace", batch_size=24), []
    for epoch in range(420):
        assert sum(map(len, loader)) == 24
        if epoch in (20, 419):
            readings.append((process.memory_info().rss, process.num_fds()))
    assert readings[1][0] - readings[0][0] < 10 << 20 and readings[1][1] <= readings[0][1]


def test_importing_changes_no_global_setting():
    program = """
import logging, multiprocessing, os, random, signal, av, numba, numpy, torch, warnings
def settings():
    return (torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(), dict(os.environ),
        multiprocessing.get_start_method(True), torch.multiprocessing.get_sharing_strategy(), av.logging.get_level(),
        signal.getsignal(signal.SIGINT), list(logging.root.handlers), list(warnings.filters),
        torch.backends.cudnn.benchmark)
before = settings()
from streamvid import *
assert settings() == before
import sys
assert not {"cupy", "cv2"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_damage_is_found_in_a_video_that_is_decoded_from_its_start(tmp_path, dataset_of):
    data = dataset_of(videos.write_numbered(tmp_path / "a.ts", 400))
    location = data.location(0)
    with Path(location.file.url).open("r+b") as file:
        file.seek(location.video_offset + location.video_size // 2)
        file.write(b"damage")
    with pytest.raises(sv.ShardError, match=r"a\.ts fails its checksum"):
        list(sv.Loader(data, sv.Segments(9), workers=0))
