"""No label or time is lost or changed, and what is not used is named."""

import io
import unicodedata
import zipfile

import pytest

import streamvid as sv
from streamvid.labels import Finder
from tests.support.listings import in_split, labels_of, lay_out, listing_of

LABELS = {"cam1/a.mp4": "run", "cam1/b c.mp4": "swim", "cam2/d.1.mp4": "run", "cam2/e.mp4": "swim"}
FOLDERS = {video: video[:4] for video in LABELS}
TABLE = "path,label\n" + "".join(f"{video},{label}\n" for video, label in LABELS.items())


def rows(values, separator=" "):
    return "".join(f"{video}{separator}{value}\n" for video, value in zip(LABELS, values, strict=True))


def workbook(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "xl/sharedStrings.xml", "".join(f"<t>{cell}</t>" for cell in text.replace("\n", ",").split(","))
        )
    return content.getvalue()


@pytest.mark.parametrize(("name", "content"), [
    ("labels.xlsx", b"unreadable"), ("Book1.xlsx", workbook(TABLE)), ("labels.csv", TABLE.encode("utf-16")),
    ("export.txt", TABLE.encode("utf-16")), ("annotations/all.json", str(LABELS)),
    ("labels.csv", TABLE.replace("run", "café").encode("latin-1")), ("who.txt", rows(["ann", "bo", "bo", "cy"])),
    ("test.txt", "other.mp4"), ("labels.csv", "path,label\nother.mp4,x"),
])  # fmt: skip
def test_what_could_be_labels_but_is_unreadable_or_unclear_is_refused_until_settled(tmp_path, name, content):
    with pytest.raises(sv.InputError, match=f"{name}.*--no-annotations"):
        listing_of(lay_out(tmp_path, LABELS, {name: content}))
    listing = listing_of(tmp_path, "--no-annotations")
    assert labels_of(listing) == FOLDERS and f"Not used: {tmp_path / name}." in listing.notes


@pytest.mark.parametrize(("name", "content"), [
    ("annotations/all.csv", TABLE), ("labels/labels.txt", rows(LABELS.values())), ("meta/v2/list.csv", TABLE),
    ("labels.csv", TABLE.replace(".mp4", "")), ("labels.txt", rows(LABELS.values()).replace(".mp4", "")),
    ("list.csv", TABLE.replace(".mp4", "").replace("path", "video_id").replace("cam1/", "").replace("cam2/", "")),
    ("labels.tsv", "My labels\n" + rows(LABELS.values(), "\t").replace(".mp4", "")),
])  # fmt: skip
def test_lists_are_found_in_subfolders_and_without_file_endings(tmp_path, name, content):
    listing = listing_of(lay_out(tmp_path, LABELS, {name: content}))
    assert labels_of(listing) == LABELS and listing.notes[0] == f"Labels from {tmp_path / name}."


@pytest.mark.parametrize(("name", "content"), [
    ("frame_counts.txt", rows([30, 30, 45, 45])), ("train_frames.txt", rows([30, 31, 32, 33])),
    ("seconds.csv", rows([1.5, 2.5, 1, 3], ",")),
    ("README.txt", "Filmed in May.\nSee cam1/a.mp4 first.\nThanks\n"), ("notes.txt", "Café".encode("latin-1")),
    ("budget.xlsx", workbook("tape,12")), ("config.json", '{"fps": 25}'), ("classes.txt", "cam1\ncam2\n"),
    ("todo.txt", "cam1/a.mp4 is blurry"), ("files.txt", "\n".join(LABELS)),
])  # fmt: skip
def test_stray_files_are_named_and_leave_the_class_folders_alone(tmp_path, name, content):
    listing = listing_of(lay_out(tmp_path, LABELS, {name: content}))
    assert labels_of(listing) == FOLDERS and f"Not used: {tmp_path / name}." in listing.notes


def test_one_list_may_give_the_labels_and_others_the_splits(tmp_path):
    files = {"labels.csv": TABLE, "train.txt": "cam1/a.mp4\ncam1/b c.mp4", "test.txt": "cam2/e.mp4"}
    listing = listing_of(lay_out(tmp_path, LABELS, files))
    assert labels_of(listing) == LABELS and in_split(listing, "test") == {"cam2/e.mp4"}
    assert in_split(listing, "") == {"cam2/d.1.mp4"}


def timed(tmp_path, header, cells):
    return lay_out(tmp_path, ["a.mp4"], {"labels.csv": f"path,label,{header}\na.mp4,x,{cells}\n"})


@pytest.mark.parametrize(("header", "cells"), [
    ("clip_start,clip_end", "1.5,4"), ("onset,offset", "1.5,4"), ("beginTime,finishTime", "0:01.5,0:04"),
    ("start_ms,end_ms", "1500,4000"), ("start,duration", "1.5,2.5"), ("start_frame,end_frame,tstart,tend", "3,8,1.5,4"),
])  # fmt: skip
def test_times_are_found_by_the_words_of_their_columns(tmp_path, header, cells):
    assert [entry.span for entry in listing_of(timed(tmp_path, header, cells)).entries] == [(1.5, 4)]


@pytest.mark.parametrize(("header", "cells", "options"), [
    ("t0,t1", "1.5,4", ["--column", "start=t0", "end=t1"]),
    ("von,bis", "0:01.5,0:04", ["--column", "start=von", "end=bis"]),
    ("start_frame,stop_frame", "45,120", ["--time-unit", "30fps"]), ("onset,x", "1.5,4", ["--column", "end=x"]),
])  # fmt: skip
def test_what_could_be_times_is_refused_until_settled(tmp_path, header, cells, options):
    with pytest.raises(sv.InputError, match=f"{options[0]}.*--column start=none"):
        listing_of(timed(tmp_path, header, cells))
    assert [entry.span for entry in listing_of(tmp_path, *options).entries] == [(1.5, 4)]
    assert [entry.span for entry in listing_of(tmp_path, "--column", "start=none").entries] == [None]


def test_a_time_that_cannot_be_read_is_an_error_and_not_a_whole_video(tmp_path):
    with pytest.raises(sv.InputError, match=r"row 2: '2 sec' is not a time.*--column start=none"):
        listing_of(timed(tmp_path, "onset,offset", "2 sec,4 sec"))


def test_sizes_and_dates_are_no_times(tmp_path):
    listing = listing_of(timed(tmp_path, "height,width,start_date,gender", "240,320,2024-05-01,f"))
    assert listing.entries[0].span is None
    assert listing.entries[0].sample.metadata == {
        "list_height": 240, "list_width": 320, "start_date": "2024-05-01", "gender": "f"
    }  # fmt: skip


def test_spellings_of_a_class_in_different_splits_are_one_class(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    names = ["train/Run", "test/run", f"train/{decomposed}", f"test/{composed}", "train/High Jump", "test/high_jump"]
    lay_out(tmp_path, [f"{name}/1.mp4" for name in names])
    assert listing_of(tmp_path).classes["class"] == sv.Dataset(tmp_path).classes == [composed, "High Jump", "Run"]
    assert sv.Dataset(tmp_path, "test").labels["class"].tolist() == [0, 1, 2]


def test_spellings_side_by_side_are_refused_until_settled(tmp_path):
    with pytest.raises(sv.InputError, match="--spellings"):
        listing_of(lay_out(tmp_path, LABELS, {"labels.csv": rows("AaAa", ",")}))
    assert listing_of(tmp_path, "--spellings", "merge").classes == {"class": ["A"]}
    assert listing_of(tmp_path, "--spellings", "keep").classes == {"class": ["A", "a"]}


@pytest.mark.parametrize(
    "values", [[0.9, 0.1, 1, 0], ["0,5", "1,5", 2, 3], [0, 1, "NaN", 1], ["5%", "9%", "1e-3", "n/a"]]
)
def test_fractions_are_no_classes(tmp_path, values):
    with pytest.raises(sv.InputError, match=r"no class number.*--column label=none"):
        listing_of(lay_out(tmp_path, LABELS, {"labels.csv": "path;label\n" + rows(values, ";")}))
    assert listing_of(tmp_path, "--column", "label=none").classes == {}


def test_a_column_of_any_name_can_hold_the_labels(tmp_path):
    lay_out(tmp_path, LABELS, {"labels.csv": TABLE.replace("path,label", "Datei,Sport")})
    assert labels_of(listing_of(tmp_path, "--column", "label=Sport")) == LABELS
    with pytest.raises(sv.InputError, match="the columns are"):
        listing_of(tmp_path, "--column", "label=Sport", "group=person")


def test_files_that_share_a_name_are_each_found_in_a_few_steps(tmp_path, monkeypatch):
    names, calls = [f"all/{number}/rgb.mp4" for number in range(500)], []
    monkeypatch.setattr("streamvid.labels.finder.folded", lambda name: calls.append(name) or name.lower())
    find = Finder(tmp_path, names)
    assert [find(f"{number}/RGB", tmp_path) for number in range(500)] == [[name] for name in names]
    assert len(calls) < 5 * len(names)
