"""Parts of a dataset that are opened apart agree with the whole. No video is decoded, so the files hold only text."""

import json

import numpy as np
import pytest

import streamvid as sv
from streamvid.video.sequence import warn_once
from tests.support.sources import write_tar
from train.engine import census

FLAT = "k/train/0 k/train/1 k/train/2 k/test/0 k/test/1"
TRAIN = "train/0.mp4,cat\ntrain/1.mp4,dog\ntrain/2.mp4,emu\n"
TEST = "test/0.mp4,emu\ntest/1.mp4,dog\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()


@pytest.fixture
def lay(tmp_path):
    def write(names):
        for name in names.split():
            (path := tmp_path / f"{name}.mp4").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)

    return write


@pytest.fixture
def listed(tmp_path):
    def write(rows, name="list.csv", header="path,label"):
        (tmp_path / name).write_text(f"{header}\n{rows}")
        return name

    return write


def names(data):
    return [data.classes[number] if number >= 0 else None for number in data.labels["class"]]


def tar(path, ending, texts):
    members = [[(f"{n}.mp4", b"video"), (f"{n}.{ending}", text.encode())] for n, text in enumerate(texts)]
    return write_tar(path, [member for sample in members for member in sample])


@pytest.mark.parametrize("where", [("k", "test"), ("k/test", "test")])
def test_a_held_out_list_has_the_given_numbers_or_says_that_it_made_its_own(lay, listed, caplog, where):
    lay(FLAT)
    train = sv.Dataset("k", "train").annotate(listed(TRAIN))
    assert sv.Dataset(*where, classes=train.classes).annotate(listed(TEST)).labels["class"].tolist() == [2, 1]
    assert sv.Dataset(*where).annotate(listed(TRAIN + TEST)).labels["class"].tolist() == [2, 1]
    assert sv.Dataset(*where, classes=["ant"]).annotate(listed(TEST)).classes == ["ant", "dog", "emu"]
    assert "classes=" not in caplog.text
    sv.Dataset(*where).annotate(listed(TEST))
    assert caplog.text.count("classes=train.classes") == 1


def test_tars_with_no_twin_take_the_given_numbers_in_any_spelling(tmp_path, caplog):
    train = sv.Dataset(tar(tmp_path / "s/train/shard-0.tar", "cls", ["Cat", "Dog", "Emu"]))
    val = tar(tmp_path / "s/val/part-0.tar", "cls", ["emu", "dog"])
    for data in sv.Dataset(val, classes=train.classes), sv.Dataset("s", "val"):
        assert data.classes == train.classes and data.labels["class"].tolist() == [2, 1] and not caplog.text
    assert sv.Dataset(val).classes == ["dog", "emu"] and "classes=train.classes" in caplog.text


def test_classes_name_numbers_and_are_checked(tmp_path):
    shard = tar(tmp_path / "s/0.tar", "cls", ["1", "0"])
    assert names(sv.Dataset(shard, classes=["z", "a"])) == ["a", "z"]
    for classes, cause in (["a"], "run to 1"), (["a", "a"], "twice"), ("ab", "list of names"), ([0, 1], "of names"):
        with pytest.raises(sv.StreamvidError, match=cause):
            sv.Dataset(shard, classes=classes)


@pytest.mark.parametrize("split", ["train", "test"])
def test_every_way_to_name_a_split_of_a_plain_folder_gives_the_same_numbers(lay, tmp_path, split):
    lay("f/train/cat/a f/train/dog/a f/train/emu/a f/test/ant/a f/test/emu/a")
    files = sorted(tmp_path.glob("f/*/*/*"))
    for where in "f", f"f/{split}", "f/*/*/*.mp4", f"f/{split}/*/*.mp4", "f/*", f"f/{split}/*", files:
        assert sv.Dataset(where, split).labels["class"].tolist() == {"train": [0, 1, 2], "test": [3, 2]}[split]


def test_chosen_files_and_folders_are_labelled_by_their_folders(lay):
    lay("v/cat/a v/dog/a v/emu/a elsewhere/a")
    assert sv.Dataset(["v/emu/a.mp4", "v/dog/a.mp4"]).labels["class"].tolist() == [2, 1]
    assert names(sv.Dataset(["v/emu", "v/cat"])) == ["emu", "cat"]
    assert sv.Dataset(["v/emu/a.mp4", "elsewhere/a.mp4"]).classes == []


def test_a_class_may_be_called_train(lay):
    lay("v/bus/a v/car/a v/train/a")
    with pytest.raises(sv.InputError, match=r"classes=\["):
        sv.Dataset("v")
    assert names(sv.Dataset("v", classes=["train", "bus", "car"])) == ["bus", "car", "train"]


def test_a_longer_path_must_not_be_another_splits(lay, listed):
    lay(f"{FLAT} cam1/0 cam2/0")
    with pytest.raises(sv.InputError, match="names no video"):
        sv.Dataset("k/test").annotate(listed(TRAIN))
    assert names(sv.Dataset("k/test").annotate(listed("/old/clips/0.mp4,a\n/old/clips/1.mp4,b\n"))) == ["a", "b"]
    assert names(sv.Dataset("cam2").annotate(listed("cam1/0.mp4,a\ncam2/0.mp4,b\n"))) == ["b"]


@pytest.mark.parametrize("column", ["labels", "target", "class_id", "Action"])
def test_annotate_takes_the_label_columns_of_pack(lay, listed, column):
    lay("v/a v/b")
    assert names(sv.Dataset("v").annotate(listed("a.mp4,y\nb.mp4,x\n", header=f"path,{column}"))) == ["y", "x"]
    scored = sv.Dataset("v").annotate(listed("a.mp4,0.5\nb.mp4,2\n", header=f"path,{column}"))
    assert scored.column(column.lower()).tolist() == [0.5, 2] and not scored.classes


def test_what_a_spreadsheet_leaves_is_no_class_and_a_slip_no_split(lay, listed):
    lay("v/a v/b v/c v/d")
    data = sv.Dataset("v").annotate(listed("a.mp4,#N/A\nb.mp4,NA\nc.mp4,#NAME?\nd.mp4,#tag\nTotal,4\n"))
    assert data.classes == ["#tag", "NA"] and names(data) == [None, "NA", None, "#tag"]
    with pytest.raises(sv.InputError, match=r"row 3.*'tset' looks like 'test'"):
        data.annotate(listed("a.mp4,train\nb.mp4,tset\n", header="path,split"))
    assert data.annotate(listed("a.mp4,base\nb.mp4,novel\n", header="path,split")).splits == {"base": 1, "novel": 1}


@pytest.mark.parametrize(("name", "splits"), [("0", "train test"), ("train-0", "train test"), ("val-0", "val val")])
def test_a_samples_json_gives_its_label_and_split(tmp_path, name, splits):
    records = [{"label": "b", "split": "train"}, {"label": "a", "split": "Testing"}]
    data = sv.Dataset(tar(tmp_path / f"s/{name}.tar", "json", map(json.dumps, records)))
    assert names(data) == ["b", "a"] and data.column("split").tolist() == splits.split()


def test_scores_and_folds_in_json_are_only_fields(tmp_path):
    data = sv.Dataset(tar(tmp_path / "s/0.tar", "json", ['{"label": 1, "split": "a"}', '{"label": 0.5, "split": 2}']))
    assert not data.classes and data.splits == {"train": 2} and data.column("label").tolist() == [1, 0.5]


def test_copies_in_plain_folders_are_named_without_advice_about_packing(lay, tmp_path):
    lay("f/train/cat/a f/val/cat/b f/val/cat/c")
    (tmp_path / "f/val/cat/c.mp4").write_text("f/train/cat/a")
    val, trained_on = sv.Dataset("f", "val"), np.unique(sv.Dataset("f", "train").contents)
    text = census.overlap(val, census.seen_rows(val, trained_on), trained_on)
    assert "1 of the 2 videos" in text and "val/cat/c.mp4" in text and "pack" not in text and "Spans" not in text


def test_a_column_that_may_be_a_field_stays_one_and_replaces_no_label(lay, listed):
    lay("v/cat/a v/dog/b flat/a flat/b")
    file = listed("a.mp4,y\nb.mp4,x\n", header="path,category")
    labelled, unlabelled = sv.Dataset("v").annotate(file), sv.Dataset("flat").annotate(file)
    assert names(labelled) == ["cat", "dog"] and names(unlabelled) == ["y", "x"]
    assert labelled.column("category").tolist() == unlabelled.column("category").tolist() == ["y", "x"]
    assert not sv.Dataset("flat").annotate(listed("a.mp4,35\nb.mp4,61\n", header="path,target")).classes
