import multiprocessing
import os
import shutil
import sys

import numpy as np
import pytest
import torch

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.shards import line
from tests.support import videos
from tests.support.commands import succeeds


def test_labels_splits_and_metadata_come_back(clips, tmp_path):
    paths = sorted(clips.glob("*/*"))[:5]
    with sv.ShardWriter(tmp_path, classes={"verb": ["cut", "wash"], "noun": ["pan"]}, shard_bytes=1) as writer:
        for number, path in enumerate(paths[:4]):
            writer.write(path, labels={"verb": ["cut", 1][number % 2], "noun": 0}, metadata={"n": [number]})
        writer.write(paths[4].read_bytes(), split="test", source="x/y.mp4")
        assert not list(tmp_path.glob("*.tar"))
    data = sv.Dataset(writer.pattern)
    assert writer.pattern.endswith("<000..004>.tar") and data.splits == {"train": 4, "test": 1}
    assert data.labels["verb"].tolist() == [0, 1, 0, 1, -1]
    assert data.describe(3)["metadata"] == {"n": [3]} and data.describe(3)["classes"] == {"verb": "wash", "noun": "pan"}
    assert next(iter(sv.Loader(data.subset("test"), sv.Clip(2), workers=0))).sources == ["x/y.mp4"]


def test_a_refused_video_leaves_the_writer_usable(clips, tmp_path):
    path = next(clips.glob("*/*"))
    with sv.ShardWriter(tmp_path, classes=["a"]) as writer:
        with pytest.raises(sv.VideoError, match="junk cannot be packed"):
            writer.write(b"junk", source="junk")
        with pytest.raises(ValueError, match="'b' is not one of"):
            writer.write(path, label="b")
        writer.write(path, label="a")
    assert len(sv.Dataset(tmp_path)) == 1


def test_an_error_replaces_nothing(clips, own_shards):
    before = {path: path.read_bytes() for path in own_shards.iterdir()}
    with pytest.raises(sv.ShardError, match="overwrite=True"):
        sv.ShardWriter(own_shards)
    with pytest.raises(KeyError), sv.ShardWriter(own_shards, overwrite=True) as writer:
        writer.write(next(clips.glob("*/*")))
        raise KeyError
    assert {path: path.read_bytes() for path in own_shards.iterdir()} == before


def test_a_fraction_is_no_class(clips, tmp_path):
    path = next(clips.glob("*/*"))
    with sv.ShardWriter(tmp_path, classes=["a", "b"]) as writer:
        for label in 0.9, np.float32(0.5), -0.5, float("nan"), float("inf"):
            with pytest.raises(ValueError, match="is no class number"):
                writer.write(path, label=label)
        for label in 1.0, np.int64(0):
            writer.write(path, label=label)
    assert sv.Dataset(tmp_path).labels["class"].tolist() == [1, 0]


def test_an_array_is_no_class(clips, tmp_path):
    with pytest.raises(sv.StreamvidError, match="takes one class"), sv.ShardWriter(tmp_path, classes=["a"]) as writer:
        writer.write(next(clips.glob("*/*")), label=torch.zeros(2))


@pytest.mark.parametrize("resize", [None, 32])
def test_workers_change_no_byte_even_if_the_caller_reuses_its_file(clips, tmp_path, resize):
    for workers in 0, 2:
        with sv.ShardWriter(tmp_path / str(workers), resize=resize, workers=workers, shard_bytes=50_000) as writer:
            for number, path in enumerate(sorted(clips.glob("*/*"))[:10]):
                reused = shutil.copy(path, tmp_path / "reused.mp4")
                writer.write(path.read_bytes() if number == 3 else reused, fields={"steps": np.arange(number)})
    alone, shared = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "02")
    data = sv.Dataset(writer.pattern)
    assert alone == shared and len(alone) > 1 and data.describe(2)["metadata"]["steps"] == [0, 1]
    batch = next(iter(sv.Loader(data, sv.EveryFrame(), workers=0, device="cpu")))
    assert batch["rgb"].shape[-2] == (resize or 48)
    assert list(map(videos.read_number, batch["rgb"][0])) == list(range(28))


def test_the_writer_resizes_as_pack_does(clips, tmp_path):
    succeeds(main, "pack", clips / "apple", "--resize", 32, "--shards", 1, "--out", tmp_path / "packed")
    with sv.ShardWriter(tmp_path / "written", resize=32) as writer:
        for path in clips.glob("apple/*"):
            writer.write(path, fields={"start": "dawn", "stop": "dusk"})
    succeeds(main, "unpack", writer.pattern, "--out", tmp_path / "unpacked")
    assert {path.name for path in tmp_path.glob("unpacked/*")} == {path.name for path in clips.glob("apple/*")}
    packed, written = (sorted(sv.Dataset(tmp_path / name).contents.tolist()) for name in ("packed", "written"))
    assert packed == written


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers see the patch")
def test_a_video_that_is_bad_or_kills_its_worker_costs_no_other(clips, tmp_path, monkeypatch):
    real, paths = line.prepare_video, sorted(clips.glob("*/*"))[:4]
    monkeypatch.setattr(
        line, "prepare_video", lambda v, *rest: os._exit(1) if v.stat().st_size == 1 else real(v, *rest)
    )
    writer = sv.ShardWriter(tmp_path, workers=2)
    writer.write(paths[0])
    writer.write(b"junk", source="junk")
    writer.write(b"x", source="fatal")
    for path in paths[1:]:
        writer.write(path)
    with pytest.raises(sv.VideoError, match=r"(?s)2 video.*junk cannot.*fatal cannot be packed: it ended the worker"):
        writer.close()
    data = sv.Dataset(writer.pattern)
    assert [data.location(number).source for number in range(len(data))] == [path.name for path in paths]


def test_an_error_ends_the_workers_and_leaves_nothing(clips, tmp_path):
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyError), sv.ShardWriter(tmp_path, resize=32, workers=2) as writer:
        writer.write(next(clips.glob("*/*")))
        raise KeyError
    assert not list(tmp_path.iterdir()) and set(multiprocessing.active_children()) <= before
