import numpy as np
import pytest

import streamvid as sv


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
