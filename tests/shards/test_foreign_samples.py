"""Which members of other programs' tars make a sample, and which label it has."""

import io
import json
import tarfile
import types
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import webdataset as wds
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid.shards import members
from tests.support.sources import write_tar
from train.engine.checkpoint import Checkpoint
from train.scoring.probabilities import labels_by_name


def opened(tmp_path, listing, name="0.tar"):
    """From words such as `a.mp4 a.cls=1`."""
    words = (word.partition("=") for word in listing.split())
    return sv.Dataset(write_tar(tmp_path / name, [(member, text.encode() or b"{}") for member, _, text in words]))


def found(data):
    described = map(data.describe, range(len(data)))
    return " ".join(f"{one['source']}={one['classes'].get('class', '')}" for one in described)


def stored(data):
    return [one.file.read(one.video_offset, one.video_size) for one in map(data.location, range(len(data)))]


@pytest.mark.parametrize(("listing", "samples", "warning"), [
    ("README.md a.json a.txt b.json b.mp4 c.json", "b.mp4=", "3 sample(s) or stray file(s) have no video"),
    ("a.mp4 a.cls=0 a.mp4 a.cls=1", "a.mp4=0 a.mp4=1", "1 key(s) occur more than once"),
    ("a.cls=0 a.mp4 a.cls=1 a.mp4", "a.mp4=0 a.mp4=1", "more than once"),
    ("a.mp4 a.mp4 a.cls=0 a.cls=1", "a.mp4=0 a.mp4=1", "more than once"),
    ("a.mp4 a.cls=0 a.mp4", "a.mp4=0 a.mp4=", "more than once"),
    ("a.mp4 a.cls=0 a.cls=1", "a.mp4=0", "1 sample(s) or stray"),
    ("a.cls=0 a.json a.cls=1 a.json a.mp4 a.cls=2 a.json", "a.mp4=1", "2 sample(s) or stray"),
    ("y.0.mp4 b.mp4 y.5.mp4 y.5.cls=1 y.0.cls=0 b.cls=2", "y.0.mp4=0 y.5.mp4=1 b.mp4=2", ""),
    ("a.mp4 a.cls=1.0 b.mp4 b.cls=+2 c.mp4 c.cls=nan", "a.mp4=1 b.mp4=2 c.mp4=", ""),
    ("a.mp4 a.cls=0 a.webm a.cls=1", "a.mp4=0 a.webm=1", "more than once"),
    ("a.mp4 a.cls=0 b.mp4 a.mp4 a.cls=1", "a.mp4=0 b.mp4= a.mp4=1", ""),
    ("a.mp4 b.mp4 b.cls=1 a.cls=0", "a.mp4=0 b.mp4=1", ""),
    ("y_10.0_20.0.mp4 y_10.5_20.5.mp4", "y_10.0_20.0.mp4= y_10.5_20.5.mp4=", ""),
    ("y_1.0.cls=0 y_1.0.mp4 y_1.5.cls=1 y_1.5.mp4 y_2.0.mp4 y_2.0.cls=2", "y_1.0.mp4=0 y_1.5.mp4=1 y_2.0.mp4=2", ""),
    ("y_1.0.cls=0 y_1.5.cls=1 y_1.5.mp4", "y_1.5.mp4=1", "1 sample(s) or stray"),
    ("Mr.A.mp4 Mr.A.cls=0 Mr.B.mp4 Mr.B.cls=1", "Mr.A.mp4=0 Mr.B.mp4=1", ""),
    ("a.mp4 a.cls=0 a.1.mp4 a.1.cls=1", "a.mp4=0 a.1.mp4=1", ""),
    ("a.gif a.mp4 a.cls=1", "a.mp4=1", ""),
    ("a.left.mp4 a.right.mp4 a.cls=1", "a.left.mp4=1", "1 sample(s) hold several videos"),
    ("Mr.A.mp4 Mr.B.mp4 c.mp4", "Mr.A.mp4= Mr.B.mp4= c.mp4=", ""),
    ("a.rgb.mp4 a.depth.mp4 b.rgb.mp4 b.depth.mp4", "a.rgb.mp4= b.rgb.mp4=", "2 sample(s) hold several videos"),
    ("a.video a.cls=1", "a.video=1", ""),
    ("a.mp4 a.cls=dog b.mp4 b.cls=Cat c.mp4 c.cls=360 d.mp4 d.cls=-1", "a.mp4=dog b.mp4=Cat c.mp4=360 d.mp4=", ""),
    ("a.mp4 a.cls=0 b.mp4 b.cls=1 c.mp4 c.cls=none d.mp4 d.cls=0.5", "a.mp4=0 b.mp4=1 c.mp4= d.mp4=",
     "2 sample(s) have no label"),
])  # fmt: skip
def test_each_video_gets_its_own_label_and_omissions_are_counted(tmp_path, caplog, listing, samples, warning):
    opened(tmp_path, listing)
    for cache in tmp_path / "new", None:  # The second has the index already.
        caplog.clear()
        assert found(sv.Dataset(tmp_path / "0.tar", storage=sv.Storage(cache))) == samples
        assert warning in caplog.text and bool(warning) == bool(caplog.text)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "a.1", "a.1.5", "a.2_3.0", "d/a", "a.b"]), st.booleans()), max_size=6
    ),
    st.permutations(["mp4", "cls", "json"]),
)
def test_samples_written_one_by_one_come_back_whole(written, order):
    written = list(dict(written).items()) if not all(has_video for _, has_video in written) else written
    listed = [
        (*members.split_name(f"{key}.{field}"), number)
        for number, (key, has_video) in enumerate(written)
        for field in order
        if has_video or field != "mp4"
    ]
    pairs = [(one.fields[one.video], one.fields[one.label_field]) for one in members.samples_of(listed, Counter())]
    assert sorted(pairs) == [(number, number) for number, (_, has_video) in enumerate(written) if has_video]


def test_a_shard_of_failed_downloads_is_left_out_of_a_set(tmp_path, caplog):
    with pytest.raises(sv.ShardError, match="not a tar of videos"):
        opened(tmp_path, "a.json b.json")
    opened(tmp_path, "c.mp4 d.json", "1.tar")
    assert len(sv.Dataset(tmp_path)) == 1 and "and 1 other shard(s), 3 sample(s)" in caplog.text


def test_an_empty_tar_is_left_out_and_a_file_of_zeros_is_not(tmp_path, caplog):
    opened(tmp_path, "a.mp4")
    write_tar(tmp_path / "1.tar", [])
    assert len(sv.Dataset(tmp_path)) == 1 and "1 tar(s) hold nothing" in caplog.text
    (tmp_path / "1.tar").write_bytes(bytes(1 << 15))
    with pytest.raises(sv.ShardError, match="damaged"):
        sv.Dataset(tmp_path)


def test_joined_tars_are_all_read(tmp_path):
    parts = [
        write_tar(tmp_path / f"{n}.tar", [("a.mp4", b"video %d" % n), ("a.cls", b"%d" % n)]).read_bytes()
        for n in (0, 1)
    ]
    (joined := tmp_path / "joined.tar").write_bytes(parts[0] + bytes(1 << 17) + parts[1] + bytes(10240) + parts[0])
    data = sv.Dataset(joined)
    assert found(data) == "a.mp4=0 a.mp4=1 a.mp4=0" and stored(data) == [b"video 0", b"video 1", b"video 0"]
    joined.write_bytes(parts[0] + parts[1][:1024])
    with pytest.raises(sv.ShardError, match="cut short"):
        sv.Dataset(joined)


def test_links_are_followed_within_their_tar(tmp_path, caplog):
    (folder := tmp_path / "files/d").mkdir(parents=True)
    for name, content in {"b.mp4": "one", "b.cls": "1", "e.mp4": "two"}.items():
        (folder / name).write_text(content)
    (folder / "c.mp4").hardlink_to(folder / "b.mp4")
    (folder / "e.cls").hardlink_to(folder / "b.cls")
    for name, target in {"a.mp4": "../d/e.mp4", "f.mp4": "a.mp4", "g.mp4": "/elsewhere.mp4", "h.mp4": "h.mp4"}.items():
        (folder / name).symlink_to(target)
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        tar.add(folder, "./d")
    data = sv.Dataset(tmp_path / "0.tar")
    assert found(data).replace("./d/", "") == "a.mp4= b.mp4=1 c.mp4= e.mp4=1 f.mp4="
    assert stored(data) == [b"two", b"one", b"one", b"two", b"two"] and "2 member(s) are links" in caplog.text


def test_views_in_changing_order_are_refused(tmp_path):
    opened(tmp_path, "a.rgb.mp4 a.depth.mp4 a.cls=0")
    opened(tmp_path, "b.depth.mp4 b.rgb.mp4 b.cls=0", "1.tar")
    with pytest.raises(sv.ShardError, match=r"\.rgb\.mp4 in some samples of .*0\.tar, but \.depth\.mp4"):
        sv.Dataset(tmp_path)


@pytest.mark.parametrize(("train", "held_out"), [
    ("train-0", "test-0"), ("ucftrain", "ucfval"), ("train/0", "val/0"), ("0", "1"),
    ("train/x/train-0", "test/x/test-0"),
])  # fmt: skip
def test_class_names_have_the_same_numbers_in_shards_that_are_opened_apart(tmp_path, train, held_out):
    first = opened(tmp_path, "a.mp4 a.cls=cat b.mp4 b.cls=dog c.mp4 c.cls=eel", f"{train}.tar")
    second = opened(tmp_path, "a.mp4 a.cls=eel b.mp4 b.cls=dog", f"{held_out}.tar")
    assert second.classes == first.classes and second.labels["class"].tolist() == [2, 1]


def test_a_class_that_only_held_out_shards_have_moves_no_other(tmp_path):
    opened(tmp_path, "a.mp4 a.cls=cat b.mp4 b.cls=dog", "train.tar")
    (tmp_path / "train1.tar").write_bytes(b"half written")
    alone = opened(tmp_path, "a.mp4 a.cls=ant b.mp4 b.cls=dog", "test.tar")
    assert alone.classes == sv.Dataset(tmp_path / "{train,test}.tar").classes == ["cat", "dog", "ant"]


def test_shards_that_always_opened_keep_their_fingerprint(tmp_path):
    listing = "a.mp4 a.cls=1 a.npy a.meta.json b.1.mp4 b.1.json c.l.mp4 c.r.mp4 c.txt "
    listing += "d.cls=x d.mp4 d.webm e.mp4 e.cls=1 e.cls=2"
    assert opened(tmp_path, listing).fingerprint == "c7c1f93099c1229ef6484f8aebb1e8f1"  # As version 0.1.0 gives it.


def test_arrays_have_extents_and_are_no_metadata(tmp_path):
    np.save(array := io.BytesIO(), np.arange(3))
    data = sv.Dataset(
        write_tar(tmp_path / "0.tar", [("a.1.mp4", b"v"), ("a.1.npy", array.getvalue()), ("a.1.txt", b"t")])
    )
    offset, size, _ = json.loads(data.location(0).fields)["npy"]
    assert data.location(0).file.read(offset, size) == array.getvalue() and data.describe(0)["metadata"] == {"txt": "t"}


@pytest.mark.parametrize("names", ["012", "abc"])
def test_a_set_that_lacks_the_highest_class_suits_the_checkpoint(tmp_path, names):
    def having(name, labels):
        return opened(tmp_path, " ".join(f"{n}.mp4 {n}.cls={label}" for n, label in enumerate(labels)), name)

    train, val = having("train.tar", names), having("val.tar", names[1::-1])
    assert sv.Dataset(tmp_path, "val").classes == list(names)
    Checkpoint.require_classes(types.SimpleNamespace(classes=train.label_classes), val, Path("last.pt"))
    assert labels_by_name(val, train.label_classes)["class"].tolist() == [1, 0]
    with pytest.raises(sv.StateError, match="2 against 3"):
        Checkpoint.require_classes(types.SimpleNamespace(classes={"class": list(names[:2])}), train, Path("last.pt"))


def staged(path, **options):
    stages = sv.Stages(sv.Clip(1), **options)
    (batch,) = wds.WebDataset(str(path), shardshuffle=False).compose(stages.decode, stages.batch(99))
    return batch


def test_stages_and_a_dataset_take_the_same_label_from_json(clips, tmp_path):
    video = next(clips.glob("*/*")).read_bytes()
    stored = [("a.mp4", video), ("a.json", b'{"label": 2}'), ("b.mp4", video), ("b.json", b'{"class": 0}')]
    path = write_tar(tmp_path / "0.tar", stored)
    assert staged(path).labels["class"].tolist() == sv.Dataset(path).labels["class"].tolist() == [2, 0]


def test_stages_take_whatever_the_writer_makes(clips, tmp_path):
    with sv.ShardWriter(tmp_path / "ours", classes=["a", "b"]) as writer:
        for source in None, "clip.bin", "clip":
            writer.write(next(clips.glob("*/*")).read_bytes(), label="b", source=source)
    assert staged(tmp_path / "ours/000.tar").labels["class"].tolist() == [1, 1, 1]


def test_stages_follow_the_same_rules(clips, tmp_path, caplog):
    video = next(clips.glob("*/*")).read_bytes()
    listing = {
        "README.md": b"",
        "y.0.mp4": video,
        "y.0.cls": b"dog",
        "y.5.mp4": video,
        "y.5.cls": b"cat",
        "z.json": b"{}",
    }
    path = write_tar(tmp_path / "0.tar", listing.items())
    batch = staged(path, classes=["cat", "dog"])
    assert (list(batch.sources), batch.labels["class"].tolist()) == (["y.0.mp4", "y.5.mp4"], [1, 0])
    assert staged(path).labels["class"].tolist() == [-1, -1]
    assert "2 sample(s) or stray file(s) have no video" in caplog.text and "as classes=" in caplog.text
    with pytest.raises(sv.InputError, match="'dog', which is not in classes="):
        staged(path, classes=["cat"])
    with pytest.raises(sv.InputError, match="no undecoded video"):
        staged(write_tar(tmp_path / "1.tar", [("a.jpg", b"")]))
