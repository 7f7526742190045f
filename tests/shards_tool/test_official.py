"""Kinetics, Something-Something and Charades, from their own files."""

import csv
import json

import pytest

import streamvid as sv
from tests.support import videos
from tests.support.listings import in_split, labels_of, lay_out, listing_of, notes_of, splits_of

KINETICS = "label,youtube_id,time_start,time_end,split\n"
CHARADES = "id,subject,scene,quality,script,objects,actions,length\n"
CLASSES = json.dumps({"Moving something up": "1", "Something falling, slowly": "0"})


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_partial_kinetics_folder_keeps_all_classes_and_is_not_cut(real_data, tmp_path):
    rows = rows_of(path := real_data / "lists/kinetics-400_val.csv")
    chosen = {f"{r['youtube_id']}_{int(r['time_start']):06}_{int(r['time_end']):06}.mp4": r for r in rows[::500]}
    listing = listing_of(lay_out(tmp_path, chosen), "--annotations", path)
    assert labels_of(listing) == {name: row["label"] for name, row in chosen.items()}
    assert listing.classes["class"] == sorted({row["label"] for row in rows}) and in_split(listing, "val") == {*chosen}
    assert "holds 40 of the 19,906" in notes_of(listing) and listing.resize is None
    for entry in listing.entries:
        assert entry.span is None and entry.sample.metadata["time_start"] == int(chosen[entry.file]["time_start"])


def test_kinetics_files_are_found_beside_the_folder(tmp_path):
    files = {
        "annotations/train.csv": KINETICS + "yoga,-aaaaaaaaaa,5,15,train\nyoga,-AAAAAAAAAA,0,10,train\n",
        "annotations/validate.csv": "Kinetics\r\n\r\n"
        + (KINETICS + "dance,bbbbbbbbbbb,0,10,validate\n").replace(",", ";"),
        "annotations/test.csv": "youtube_id,time_start,time_end,split\nccccccccccc,0,10,test\n",
    }
    names = ["-aaaaaaaaaa_000005_000015.mp4", "bbbbbbbbbbb.mp4", "ccccccccccc_0_10.mp4", "ddddddddddd_0_10.mp4"]
    listing = listing_of(lay_out(lay_out(tmp_path, files=files) / "videos", names))
    assert labels_of(listing) == dict(zip(names, ["yoga", "dance", None, None], strict=True))
    assert splits_of(listing) == dict(zip(names, ["train", "val", "test", ""], strict=True))
    assert "holds 3 of the 4" in notes_of(listing) and f"only by their folders: {names[3]}" in notes_of(listing)


def test_a_column_added_to_kinetics_is_a_field(tmp_path):
    text = KINETICS.replace("split", "split,caption") + "yoga,aaaaaaaaaaa,5,15,val,A pose.\n"
    (entry,) = listing_of(lay_out(tmp_path, ["aaaaaaaaaaa_000005_000015.mp4"], {"k.csv": text})).entries
    assert entry.sample.metadata["caption"] == "A pose." and entry.span is None


def test_whole_youtube_videos_are_not_taken_for_kinetics_clips(tmp_path):
    videos.write_numbered(tmp_path / "aaaaaaaaaaa.mp4", 30, fps=1)
    lay_out(tmp_path, files={"train.csv": KINETICS + "yoga,aaaaaaaaaaa,5,15,train\n"})
    with pytest.raises(sv.InputError, match=r"lasts 30 s.*--column path=youtube_id"):
        listing_of(tmp_path)
    (entry,) = listing_of(tmp_path, "--annotations", tmp_path / "train.csv", "--column", "path=youtube_id").entries
    assert entry.span == (5, 15)


def test_something_something_has_the_official_class_numbers(real_data, tmp_path):
    items = json.loads((real_data / "lists/something-v2_5shot_training.json").read_text())
    numbers = json.loads((real_data / "lists/something-v2_labels.json").read_text())
    by_file = {f"{item['id']}.webm": item for item in items}
    listing = listing_of(lay_out(tmp_path, by_file), "--splits", real_data / "lists")
    assert len(listing.classes["class"]) == 174 and len(listing.entries) == len(items)
    for entry in listing.entries:
        item = by_file[entry.file]
        assert entry.sample.labels["class"] == numbers[item["template"].replace("[", "").replace("]", "")]
        assert entry.sample.metadata == {"caption": item["label"], "placeholders": item["placeholders"]}


def something(template="Moving [something] up"):
    return {
        "labels/labels.json": CLASSES,
        "labels/train.json": json.dumps([{"id": "1", "label": "moving a cup up", "template": template}]),
        "labels/validation.json": '[{"id": "2", "template": "[Something] falling, slowly"}]',
        "labels/test.json": '[\n{"id":"3"},\n{"id":"4"}]',
        "labels/test-answers.csv": "3;Something falling, slowly\n",
    }


def test_all_files_of_something_something_work_together(tmp_path):
    listing = listing_of(lay_out(lay_out(tmp_path, files=something()) / "videos", [f"{n}.webm" for n in "1234"]))
    assert [(entry.sample.labels.get("class"), *entry.sample.splits) for entry in listing.entries] == [
        (1, "train"), (0, "val"), (0, "test"), (None, "test")
    ]  # fmt: skip


def test_other_numbered_videos_do_not_get_the_labels_of_something_something(tmp_path):
    labels = {"run/1.mp4": "run", "swim/2.mp4": "swim"}
    folder = lay_out(lay_out(tmp_path, files=something()) / "mine", labels)
    with pytest.raises(sv.InputError, match="lies beside"):
        listing_of(folder)
    assert listing_of(folder, "--splits", tmp_path / "labels").layout == "something-something-v2"


def test_charades_keeps_whole_videos_and_holds_out_whole_subjects(real_data, tmp_path):
    path = real_data / "lists/Charades_v1_train_first_500.csv"
    rows = {f"{row['id']}.mp4": row for row in rows_of(path)}
    listing = listing_of(lay_out(tmp_path, rows), "--annotations", path)
    for entry in listing.entries:
        row, fields = rows[entry.file], entry.sample.metadata
        actions = [part.split() for part in row["actions"].split(";") if part]
        assert fields["actions"] == [int(code[1:]) for code, _, _ in actions] and entry.span is None
        assert fields["action_seconds"] == [[float(start), float(end)] for _, start, end in actions]
        assert fields["script"] == row["script"].strip() and fields["quality"] == (int(row["quality"] or 0) or None)
    seen, held = ({rows[file]["subject"] for file in in_split(listing, split)} for split in ("train", "val"))
    assert len(listing.entries) == 500 and held and not seen & held


def test_charades_names_its_actions_from_the_class_file(tmp_path):
    files = {
        "Charades_v1_train.csv": CHARADES + "1E234,0012,Hall,,Sits.,chair;cup,c001 0.5 2;c000 1 3,4\n",
        "Charades_v1_test.csv": CHARADES + "00042,B,Hall,7,Waits.,,,5\n",
        "Charades_v1_classes.txt": "c000 Holding a cup\nc001 Sitting\n",
    }
    test, train = listing_of(lay_out(tmp_path, ["1E234.mp4", "00042.mp4"], files)).entries
    expected = {"id": "1E234", "subject": "0012", "quality": None, "action_names": ["Sitting", "Holding a cup"]}
    assert expected.items() <= train.sample.metadata.items() and train.sample.splits == ("train",)
    assert test.sample.metadata["actions"] == [] and test.sample.splits == ("test",)


@pytest.mark.parametrize(("video", "files", "cause"), [
    ("1.webm", something("Juggling"), "item 1: .* has no class 'Juggling'"),
    ("1.webm", {"train.json": something()["labels/train.json"]}, "needs the labels.json"),
    ("1.webm", {**something(), "labels/test.json": '[{"id":"3"},'}, "test.json is not valid JSON"),
    ("1.webm", {**something(), "labels/test.json": '[{"id":"1"}]'}, "disagree about 1.webm"),
    ("AAAAA.mp4", {"train.csv": CHARADES + "AAAAA,B,Hall,7,x,,c001 2,5\n"}, "row 2: expected a known action"),
    ("AAAAA.mp4", {"mine.csv": CHARADES + "AAAAA,B,Hall,7,x,,,5\n"}, "--split-of 'mine.csv=SPLIT'"),
], ids=range(6))  # fmt: skip
def test_faults_in_official_files_are_named(tmp_path, video, files, cause):
    with pytest.raises(sv.InputError, match=cause):
        listing_of(lay_out(tmp_path, [video], files))


def test_an_official_file_that_names_no_video_is_refused(tmp_path):
    lay_out(tmp_path, ["x.mp4"], {"val.csv": KINETICS + "yoga,aaaaaaaaaaa,5,15,val\n"})
    with pytest.raises(sv.InputError, match="names none of the videos"):
        listing_of(tmp_path, "--annotations", tmp_path / "val.csv")
