import contextlib
import functools
import io
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import streamvid as sv
from tests.support.sources import write_tar


def write(folder, names, members=("a.mp4",)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(folder / name, "w") as tar:
            for member in members:
                info = tarfile.TarInfo(member)
                info.size = 5
                tar.addfile(info, io.BytesIO(b"video"))
    return [folder / name for name in names]


@pytest.mark.parametrize(("name", "split"), [
    ("dev/0.tar", "val"), ("eval-0000.tar", "test"), ("test/part0/0.tar", "test"), ("testset/00/shard_1/0.tar", "test"),
    ("train/val-0.tar", "val"), ("holdout_0.tar", "test"), ("0.tar", "train"), ("dev/project/shards/0.tar", "train"),
    ("test/train-0.tar", "train"), ("tst-0.tar", "test"), ("test/videos/0.tar", "test"), ("dev/data/0.tar", "train"),
    ("split=test/lang=en/0.tar", "test"), ("split=train/lang=en/0.tar", "train"), ("latest-0.tar", "train"),
    ("my_test/shards/0.tar", "train"),
])  # fmt: skip
def test_a_shards_path_gives_its_split(tmp_path, name, split):
    assert sv.Dataset(write(tmp_path / "theirs", [name])).splits == {split: 1}


def test_a_far_folder_is_a_split_if_a_train_folder_lies_beside_it(tmp_path):
    train, test = write(tmp_path, ["train/cats/small/0.tar", "test/cats/small/0.tar"])
    assert sv.Dataset(test).splits == {"test": 1} and sv.Dataset([train, test]).splits == {"train": 1, "test": 1}


def test_beside_train_shards_no_other_is_trained_on(tmp_path):
    paths = write(tmp_path / "theirs", ["train-0.tar", "unseen-0.tar", "unseen-1.tar"])
    assert sv.Dataset(paths).splits == {"train": 1, "unseen": 2}


@pytest.mark.parametrize("form", ["ucf{}-0.tar", "ucf{}/0.tar", "{}clean_00.tar", "k{}/a/b/0.tar"])
def test_a_split_word_within_a_word_counts_beside_its_twin(tmp_path, form):
    train, test = write(tmp_path / "theirs", [form.format("train"), form.format("test")])
    assert sv.Dataset(test).splits == {"test": 1} and sv.Dataset([train, test]).splits == {"train": 1, "test": 1}


@pytest.mark.parametrize("form", ["{}-0.tar", "{}/0.tar"])
def test_a_name_that_says_more_than_train_is_not_trained_on_beside_one_that_does_not(tmp_path, form):
    paths = write(tmp_path / "theirs", [form.format("train"), form.format("not_train")])
    assert sv.Dataset(paths).splits == {"train": 1, "not_train": 1}


@pytest.mark.parametrize("form", ["{}-{}.tar", "{}/{}.tar"])
@pytest.mark.parametrize("names", [("treino", "teste"), ("base", "novel"), ("训练", "测")])
def test_series_of_shards_that_could_be_splits_go_by_their_own_names(tmp_path, form, names):
    paths = write(tmp_path / "theirs", [form.format(names[0], 0), form.format(names[0], 1), form.format(names[1], 0)])
    assert sv.Dataset(paths[:2]).splits == {"train": 2}
    assert sv.Dataset(paths).splits == {names[0]: 2, names[1]: 1} and len(sv.Dataset(paths, names[0])) == 2
    with pytest.raises(sv.ShardError, match=f"no videos in the split 'train'.*{names[1]}.*put train, val or test"):
        sv.Dataset(paths, "train")


@pytest.mark.parametrize("names", ["a b", "part-a part-b", "3fa2c1 9bc1de", "ucf-0 ucf-1", "train/web-0 train/film-0"])
def test_shards_that_are_only_numbered_are_all_for_training(tmp_path, names):
    assert sv.Dataset(write(tmp_path / "theirs", [f"{name}.tar" for name in names.split()])).splits == {"train": 2}


def test_shards_of_one_class_each_are_all_for_training(tmp_path):
    for number, name in enumerate(["cats", "dogs"]):
        write_tar(tmp_path / f"theirs/{name}.tar", [("a.mp4", b"video"), ("a.cls", b"%d" % number)])
    assert sv.Dataset(tmp_path / "theirs").splits == {"train": 2}


def test_a_members_folder_holds_it_out(tmp_path):
    assert sv.Dataset(write(tmp_path / "theirs", ["0.tar"], ["train/1.mp4", "test/2.mp4"])).splits == {
        "train": 1,
        "test": 1,
    }


def test_energons_split_file_is_followed_locally_and_over_http(tmp_path):
    write(tmp_path, [f"parts/{number}.tar" for number in range(6)], ["a.mp4", "b.mp4"])
    (tmp_path / ".nv-meta").mkdir()
    (tmp_path / ".nv-meta/split.yaml").write_text(
        "exclude: [parts/1.tar, parts/2.tar/b]\n"
        "split_parts:\n  train:\n  - parts/{0..2}.tar\n  val: [parts/3.tar]\n  test: [parts/4.tar]\n"
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        for pattern in tmp_path / "parts", f"http://127.0.0.1:{server.server_port}/parts/{{0..5}}.tar":
            data = sv.Dataset(pattern, "test")
            assert data.splits == {"train": 3, "val": 2, "test": 2} and data.location(0).file.name.endswith("4.tar")
    (tmp_path / ".nv-meta/split.yaml").write_text("split_parts: [")
    with pytest.raises(sv.ShardError, match=r"split\.yaml must map split_parts"):
        sv.Dataset(tmp_path / "parts")
