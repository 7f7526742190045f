"""The loader and its batches in a user's own program."""

import contextlib
import copy
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

import streamvid as sv
from streamvid import transforms as T
from streamvid.loading import shared, workers


def make(data, **options):
    return sv.Loader(data, sv.Clip(2), **{"batch_size": 5, "shuffle": True, "workers": 0, "device": "cpu"} | options)


def pixels(batches):
    return torch.cat([batch["rgb"] for batch in batches])


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("disturb", [
    lambda loader: next(iter(loader)), iter, sv.Loader.close, lambda loader: loader.set_epoch(3),
    lambda loader: loader.load_state_dict(loader.state_dict()), lambda loader: loader.skip(1),
], ids=range(6))  # fmt: skip
def test_a_stale_iterator_raises_and_the_loader_goes_on(data, disturb, count):
    with make(data, workers=count) as loader:
        with pytest.raises(sv.StateError, match="stale"):
            for _ in loader:
                disturb(loader)
        loader.skip(0).set_epoch(7)
        (plain := make(data)).set_epoch(7)
        assert torch.equal(pixels(loader), pixels(plain))


def test_an_iterator_that_had_given_all_just_ends_and_one_that_never_began_is_stale(data):
    loader = make(data)
    assert len([loader.remaining or loader.close() for _ in loader]) == 5
    first, _ = iter(loader), iter(loader)
    with pytest.raises(sv.StateError, match="stale"):
        next(first)


@pytest.mark.parametrize("skipped", range(7))
def test_skipping_leaves_out_the_first_batches_of_one_epoch(data, skipped):
    loader, plain = make(data).skip(skipped), make(data)
    assert loader.remaining == max(5 - skipped, 0)
    assert [batch.sources for batch in loader] == [batch.sources for batch in plain][skipped:]
    assert torch.equal(pixels(loader), pixels(plain))


def test_ranks_are_read_when_they_are_needed(data, monkeypatch):
    loader, whole = make(data, workers=1), make(data, world_size=1)
    assert len(pixels(loader)) == 24
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "0")
    assert (len(loader), len(whole)) == (2, 5)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(dist, name, lambda value=value: value)
    (share := make(data, rank=1, world_size=2)).set_epoch(1)
    with loader:
        assert len(loader) == 3 and torch.equal(pixels(loader), pixels(share))


@pytest.mark.parametrize("clone", [lambda loader: pickle.loads(pickle.dumps(loader)), copy.deepcopy, copy.copy])
def test_a_copy_of_a_running_loader_has_its_state_and_its_own_workers(data, clone):
    with make(data, workers=1, transforms=[T.RandomCrop(20), T.Normalize()]) as loader:
        batches = iter(loader)
        next(batches)
        with clone(loader) as other:
            assert other.state_dict() == loader.state_dict()
            theirs = pixels(other)
        assert len(theirs) == 19 and torch.equal(theirs, pixels(batches))


def test_a_dtype_changes_pictures_and_no_count(data):
    outputs = {
        "rgb": T.RGB(),
        "flow": T.Flow(),
        "chunks": T.EgoChunks(1, 2),
        "n": lambda clips, ctx: clips.sum((1, 2, 3, 4)),
    }
    batch = next(iter(make(data, outputs=outputs)))
    batch.labels["class"][0] = 399
    for moved in batch.to("cpu", torch.bfloat16), batch.to(dtype=torch.bfloat16), batch.to(torch.ones(1).bfloat16()):
        assert moved.labels["class"][0] == 399 and moved.valid.dtype == torch.bool
        assert [name for name in moved.outputs if moved[name].dtype != batch[name].dtype] == ["rgb", "flow", "chunks"]
    assert all(value.is_meta for value in batch.to("meta", torch.half, non_blocking=True).outputs.values())


def test_a_batch_unpacks_and_shows_its_shapes(data):
    batch = next(iter(make(data, batch_size=3, outputs={"video": T.EgoChunks(1, 2)})))
    batch.valid[1], batch.labels["class"][2] = False, -1
    video, labels = (lambda video, labels: (video, labels))(**batch)
    assert video is batch["video"] and labels.tolist() == [batch.labels["class"][0], -100, -100]
    assert "video: uint8[3, 1, 2, 3, 48, 64]" in repr(batch) and "class: int64[3]" in repr(batch)


def shared_bytes():
    """Of all blocks that any of our processes holds open."""
    sizes = {}
    for process in psutil.Process().children():
        for path in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if "memfd:streamvid" in str(path.readlink()):
                    sizes[path.stat().st_ino] = path.stat().st_size
    return sum(sizes.values())


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("sampler", [sv.Clip(30), sv.EveryFrame()])
def test_prefetch_bytes_bounds_shared_memory_even_if_every_batch_is_kept(data, sampler):
    limit, options = 2_500_000, {"batch_size": 12 if isinstance(sampler, sv.Clip) else 1, "device": "cpu"}
    with sv.Loader(data, sampler, workers=2, prefetch_bytes=limit, **options) as loader:
        kept = [(batch, shared_bytes()) for _ in range(2) for batch in loader]
    assert limit / 3 < max(size for _, size in kept) <= limit
    expected = list(sv.Loader(data, sampler, workers=0, **options)) * 2
    assert all(torch.equal(batch["rgb"], other["rgb"]) for (batch, _), other in zip(kept, expected, strict=True))


def test_frames_do_not_pass_through_a_small_dev_shm(data, monkeypatch, caplog):
    monkeypatch.setattr(shared.shutil, "disk_usage", lambda _: psutil.disk_usage("/")._replace(total=64 << 20))
    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", None)
    shared.note_small_shm.cache_clear()
    with make(data, workers=1) as loader:
        assert torch.equal(pixels(loader), pixels(make(data))) and caplog.text.count("only 64 MB") == 1


def test_systems_without_memory_files_share_through_torch(data, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    with make(data, workers=1) as loader:
        assert torch.equal(pixels(loader), pixels(make(data)))


@pytest.mark.parametrize(("chosen", "expected"), [(None, "fork"), ("forkserver", "fork"), ("spawn", "spawn")])
def test_a_lock_that_fixes_the_default_of_python_3_14_does_not_end_forking(monkeypatch, chosen, expected):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["forkserver", "fork", "spawn"])
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: chosen)
    assert workers._default_start_method() == expected


def test_the_readmes_example_runs_unguarded_where_processes_are_spawned(shards, tmp_path):
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[1]
    code = re.sub('"videos"', repr(str(shards)), code).replace("shuffle=True", "shuffle=True, workers=1")
    (tmp_path / "script.py").write_text(f"import multiprocessing\nmultiprocessing.set_start_method('spawn')\n{code}")
    result = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.count("torch.Size") == 2, result.stderr
