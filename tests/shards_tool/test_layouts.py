import csv
import io
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from shards_tool.layouts import read_folder
from streamvid.labels import parse_span, read_table
from tests.support.videos import touch

VIDEOS = ["run/a.1.mp4", "run/my clip, two.MP4", "swim/a.1.mp4", "swim/泳ぐ.webm"]
TABLE = """path,label,split
run/a.1.mp4,run,train
"run/my clip, two.MP4",run,test
swim/a.1.mp4,swim,val
swim/泳ぐ.webm,swim,train
"""
EXPECTED = list(zip(VIDEOS, ["run", "run", "swim", "swim"], ["train", "test", "val", "train"], strict=True))


def summary(listing):
    names = [*listing.classes.get("class", []), None]
    return [(e.file, names[e.sample.labels.get("class", -1)], e.sample.splits[0]) for e in listing.entries]


def from_lists(tmp_path, **files):
    for name, content in files.items():
        (tmp_path / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_folder(touch(tmp_path / "videos", VIDEOS), annotations=[tmp_path / f"{name}.csv" for name in files])


def test_class_folders_get_a_reproducible_hold_out_and_litter_is_ignored(tmp_path):
    names = [f"{name}/{number}.avi" for name in ("b", "A") for number in range(20)]
    listing = read_folder(
        touch(tmp_path / "one", [*names, ".DS_Store", "A/._1.avi", "A/notes.txt", "readme.txt", "__MACOSX/A/1.avi"])
    )
    assert listing.layout == "class folders" and listing.classes == {"class": ["A", "b"]}
    assert Counter((name, split) for _, name, split in summary(listing)) == {
        (n, s): c for n in "Ab" for s, c in [("train", 16), ("val", 2), ("test", 2)]
    }
    assert summary(listing) == summary(read_folder(touch(tmp_path / "two", names[::-1])))


def test_split_folders_keep_their_splits(tmp_path):
    listing = read_folder(touch(tmp_path, ["Train/x/1.mp4", "Train/y/1.mp4", "validation/y/2.mp4", "test/3.mp4"]))
    assert listing.layout == "split folders"
    assert [row[1:] for row in summary(listing)] == [("x", "train"), ("y", "train"), (None, "test"), ("y", "val")]
    with pytest.raises(sv.InputError, match="extra lies beside a train folder"):
        read_folder(touch(tmp_path, ["extra/x/1.mp4"]))


def test_a_wrapping_folder_is_no_class_and_split_folders_outrank_ucf101_names(tmp_path):
    listing = read_folder(touch(tmp_path, ["all/train/a/v_a_g01_c01.avi", "all/test/b/v_b_g20_c01.avi"]))
    assert [row[1:] for row in summary(listing)] == [("b", "test"), ("a", "train")]


def test_a_flat_folder_has_no_labels(tmp_path):
    (touch(tmp_path, ["a.mp4", "b.mp4"]) / "files.txt").write_text("a.mp4\n")
    listing = read_folder(tmp_path)
    assert (listing.layout, listing.classes, len(listing.entries)) == ("unlabelled videos", {}, 2)


def test_hmdb51_uses_its_split_files(real_data):
    listing = read_folder(real_data / "hmdb51")
    assert listing.layout == "hmdb51" and "2 of the 104" in listing.notes[1]
    for fold in range(3):
        official = dict(
            map(str.split, (real_data / f"hmdb51/splits/wave_test_split{fold + 1}.txt").read_text().splitlines())
        )
        for entry in listing.entries:
            assert {"train": "1", "val": "1", "test": "2", "": "0"}[entry.sample.splits[fold]] == official[
                entry.file[5:]
            ]


@pytest.mark.parametrize("save", [
    lambda table: table,
    lambda table: "\ufeff" + table.replace("\n", "\r\n"),
    lambda table: "Videos of 2026\n\n" + table.replace(",", ";").replace("clip;", "clip,").replace("\n", "\n;;\n"),
    lambda table: table.replace("/", "\\").replace("path,label,split", "File Name, LABEL, Split"),
    lambda table: table.replace("val", "Validation").replace("swim/a.1.mp4", "./SWIM/A.1"),
    lambda table: table.replace("run/", "C:/data/videos/run/").replace("swim/泳", "泳"),
    lambda table: table.removeprefix("path,label,split\n"),
])  # fmt: skip
def test_tables_as_people_save_them(tmp_path, save):
    assert summary(from_lists(tmp_path, labels=save(TABLE))) == EXPECTED


def test_path_label_files_are_found_in_the_folder_and_name_their_splits(tmp_path):
    touch(tmp_path, VIDEOS)
    (tmp_path / "kinetics_train_list.txt").write_text("run/a.1.mp4 10\nrun/my clip, two.MP4 2\n")
    (tmp_path / "val.csv").write_text("swim/a.1.mp4 0\n")
    listing = read_folder(tmp_path)
    assert [(e.sample.labels["class"], e.sample.splits[0]) for e in listing.entries] == [
        (10, "train"),
        (2, "train"),
        (0, "val"),
    ]
    assert listing.layout == "list" and "泳ぐ.webm" in listing.notes[1]


def test_start_and_end_cut_clips(tmp_path):
    listing = from_lists(tmp_path, cuts="path;label;start;end\nrun/a.1.mp4;x;1,5;0:03\nrun/a.1.mp4;y;4;5\n")
    assert [entry.span for entry in listing.entries] == [(1.5, 3), (4, 5)] and listing.resize == 256


@pytest.mark.parametrize(("files", "cause"), [
    ({"train": "run/a.1.mp4 0", "test": "\nrun/a.1.mp4 0"}, r"test\.csv, row 2: .* for train in .*train\.csv, row 1"),
    ({"a": "path,label\na.1.mp4,x"}, "row 2: a.1.mp4 could be run/a.1.mp4 or swim/a.1.mp4"),
    ({"a": "path,label\n../secret.mp4,x"}, "row 2: there is no video"),
    ({"a": TABLE + "run/a.1.mp4,walk,train"}, "row 6: run/a.1.mp4 is labelled 'walk', and 'run'"),
    ({"a": TABLE.replace("swim,val", "Swim,val")}, "is '.wim' the class"),
    ({"a": TABLE.replace("val", "exam")}, "row 4: the split must be"),
    ({"a": TABLE.replace('"', "")}, "row 3 has more cells"),
    ({"a": TABLE.replace("label", "sport")}, "If sport holds the labels"),
    ({"a": "path,label,start_frame,end_frame\nrun/a.1.mp4,x,1,9"}, "in seconds"),
    ({"a": "run/a.1.mp4 1 4"}, "row 1: several values"),
    ({"a": TABLE.encode("utf-16")}, "not UTF-8"),
    ({"a": "path;label;start;end\nrun/a.1.mp4;x;5;1,200"}, "row 2: the comma in 1,200"),
    ({"a": ""}, "list no videos"),
])  # fmt: skip
def test_what_is_ambiguous_names_file_row_and_cause(tmp_path, files, cause):
    with pytest.raises(sv.InputError, match=cause):
        from_lists(tmp_path, **files)


cells = st.text('ab ,;"\té', min_size=1, max_size=6).map(lambda cell: f"x{cell}x")


@given(st.lists(st.tuples(cells, cells), max_size=5), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n", "\r"]))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, line_end):
    content, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(content, delimiter=separator, lineterminator=line_end).writerows([("Path", "Label"), *rows])
    path.write_bytes(content.getvalue().encode())
    _, found = read_table(path, {"path": ["path"], "label": ["label"]}, "path")
    assert [(row["path"], row["label"]) for _, row in found] == rows


@given(st.integers(0, 10**6))
def test_times_read_alike_in_both_forms(hundredths):
    clock = f"{hundredths // 360000:02d}:{hundredths // 6000 % 60:02d}:{hundredths % 6000 / 100:05.2f}"
    assert parse_span(clock, str(hundredths / 100), "") == (hundredths / 100,) * 2
