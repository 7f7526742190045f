import pickle
import tarfile

import numpy as np
import pytest
import torch
import webdataset as wds

import streamvid as sv
from streamvid import transforms as T
from streamvid.shards import foreign
from tests.support import videos
from tests.support.server import serving


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("A field was unpickled.",)


@pytest.fixture
def theirs(clips, tmp_path):
    """Two shards by stock webdataset, with the clips in sorted order."""
    (tmp_path / "theirs").mkdir()
    for shard, paths in enumerate(np.array_split(sorted(clips.glob("*/*")), 2)):
        with (tmp_path / f"theirs/part-{shard}.tar").open("wb") as file, wds.TarWriter(file, encoder=False) as writer:
            for n, path in enumerate(paths, 12 * shard):
                fields = {
                    "cls": b"%d" % (n // 8),
                    "txt": b"clip %d" % n,
                    "json": b'{"n": %d}' % n,
                    "pyd": pickle.dumps(Bomb()),
                }
                writer.write({"__key__": f"../dir/{n}", "mp4": path.read_bytes(), **fields})
    return tmp_path / "theirs"


def load(data, **options):
    return next(iter(sv.Loader(data, sv.Segments(3), batch_size=len(data), workers=0, device="cpu", **options)))


def check(batch, clips):
    for row, path in enumerate(sorted(clips.glob("*/*"))):
        assert np.array_equal(batch["rgb"][row], videos.decode_all(path)[batch.frame_indices[row]])


def test_other_peoples_shards_stream_with_their_fields_and_are_indexed_once(theirs, clips, monkeypatch):
    data = sv.Dataset(theirs, "train")
    check(load(data), clips)
    assert data.classes == ["0", "1", "2"] and data.labels["class"].tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert data.describe(13)["metadata"] == {"cls": "1", "txt": "clip 13", "json": {"n": 13}}
    monkeypatch.delattr(foreign, "_scan")
    monkeypatch.delattr("streamvid.shards.videos.scan")
    check(load(sv.Dataset(theirs)), clips)
    assert sorted(path.name for path in theirs.parent.rglob("*")) == ["part-0.tar", "part-1.tar", "theirs"]


def test_they_stream_over_http_and_with_no_writable_cache(theirs, clips):
    with serving(theirs) as server:
        check(load(sv.Dataset(f"{server.url}/part-{{0,1}}.tar")), clips)
    check(load(sv.Dataset(theirs, storage=sv.Storage(theirs / "part-0.tar/not a folder"))), clips)


def test_a_shard_cut_between_members_is_refused(theirs):
    path = theirs / "part-1.tar"
    with tarfile.open(path) as tar:
        cut = tar.getmembers()[10].offset
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(sv.ShardError, match=r"part-1\.tar is cut short"):
        sv.Dataset(theirs)


def test_the_real_video2dataset_shard(real_data, tmp_path):
    path = real_data / "foreign/video2dataset.tar"
    data = sv.Dataset(path)
    assert len(data) == 6
    with tarfile.open(path) as tar:
        for number, batch in enumerate(sv.Loader(data, sv.Segments(3), workers=0, device="cpu")):
            (tmp_path / "video").write_bytes(tar.extractfile(batch.sources[0]).read())
            assert np.array_equal(batch["rgb"][0], videos.decode_all(tmp_path / "video")[batch.frame_indices[0]])
            assert (
                data.describe(number)["metadata"]["txt"]
                == tar.extractfile(batch.sources[0][:-3] + "txt").read().decode()
            )


def test_a_plain_folder_needs_no_packing(clips):
    data = sv.Dataset(clips)
    check(batch := load(data), clips)
    assert [data.classes[label] for label in batch.labels["class"]] == [
        source.split("/")[0] for source in batch.sources
    ]
    assert data.splits == {}


@pytest.mark.parametrize("workers", [0, 2])
def test_stages_serve_a_stream_that_cannot_seek(theirs, workers):
    options = {"transforms": [T.CenterCrop(32)], "outputs": {"rgb": T.RGB(), "flow": T.Flow()}}
    stages, expected = sv.Stages(sv.Segments(3), **options), load(sv.Dataset(theirs), **options)
    stream = wds.WebDataset(f"{theirs}/part-{{0..1}}.tar", shardshuffle=False).compose(stages.decode, stages.batch(12))
    batches = list(torch.utils.data.DataLoader(stream, batch_size=None, num_workers=workers))
    for name in "rgb", "flow":
        assert torch.equal(torch.cat([batch[name] for batch in batches]), expected[name])
    assert torch.equal(torch.cat([batch.labels["class"] for batch in batches]), expected.labels["class"])


def test_stages_read_our_labels_and_draw_anew_each_pass(shards, data):
    stages = sv.Stages(sv.Clip(2), shuffle=True)
    stream = wds.WebDataset(f"{shards}/{{000..003}}.tar", shardshuffle=False).compose(stages.decode, stages.batch(24))
    (first,), (second,) = stream, stream
    assert first.labels["class"].tolist() == data.labels["class"].tolist()
    assert not torch.equal(first.frame_indices, second.frame_indices)


def test_stages_scan_each_video_once(theirs, tmp_path, monkeypatch):
    def frames():
        stages = sv.Stages(sv.Segments(3), storage=sv.Storage(tmp_path / "cache"))
        (batch,) = wds.WebDataset(f"{theirs}/part-0.tar", shardshuffle=False).compose(stages.decode, stages.batch(99))
        return batch["rgb"]

    first = frames()
    monkeypatch.delattr("streamvid.shards.videos.scan")
    assert torch.equal(frames(), first)


def test_a_video_has_one_content_id_however_it_is_stored(theirs, clips, data):
    packed = {data.location(number).source: ids for number, ids in enumerate(data.contents.tolist())}
    expected = [packed[source] for source in sorted(packed)]
    assert sv.Dataset(clips).contents.tolist() == sv.Dataset(theirs).contents.tolist() == expected
    assert len(np.unique(expected)) == 24
    with serving(theirs) as server:
        assert sv.Dataset(f"{server.url}/part-{{0,1}}.tar").contents.tolist() == expected
