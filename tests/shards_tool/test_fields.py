"""A list's other columns are stored with its videos."""

import csv
import json

import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.shards import read_extent, read_indexes
from tests.support.commands import succeeds
from tests.support.listings import labels_of, lay_out, listing_of, notes_of

VIDEOS = [f"v{number}.mp4" for number in range(6)]


def fields_of(listing):
    return [entry.sample.metadata for entry in listing.entries]


def table(header, *cells):
    return f"path,{header}\n" + "".join(f"{video},{cells[n % len(cells)]}\n" for n, video in enumerate(VIDEOS))


def stored(shards):
    """By source, as the samples' own JSON and as the shards' lists give them."""
    data = sv.Dataset(shards)
    own = {found["source"]: found["metadata"] for found in map(data.describe, range(len(data)))}
    lists = (json.loads(read_extent(index.file, index.metadata, "")) for index in read_indexes(shards))
    assert [fields for one in lists for fields in one] == list(own.values())
    return own


@pytest.mark.parametrize("name", ["list.csv", "list.jsonl"])
def test_fields_of_every_kind_are_stored_and_a_missing_one_is_null(clips, tmp_path, name):
    paths = sorted(path.name for path in clips.glob("apple/*"))[:3]
    values = [
        {"caption": 'Un "chien",\nqui court.', "speed": 0.0, "steps": 0, "seen": [1, 2, 3], "notes": None},
        {"caption": None, "speed": None, "steps": None, "seen": None, "notes": None},
        {"caption": "=1+1", "speed": -2.5, "steps": 7, "seen": [], "notes": None},
    ]
    rows = [{"path": path, **fields} for path, fields in zip(paths, values, strict=True)]
    with (tmp_path / "list.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    (tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arguments = ["--annotations", tmp_path / name, "--out", tmp_path / "out", "--shards", 2]
    assert "speed (numbers; missing in 1)" in succeeds(main, "pack", clips / "apple", *arguments)
    assert stored(tmp_path / "out") == dict(zip(paths, values, strict=True))
    assert json.loads(succeeds(main, "info", tmp_path / "out", "--json"))["fields"] == sorted(values[0])


def test_real_captions_need_no_label_and_no_option(real_data):
    with (real_data / "captioned/captions.csv").open(encoding="utf-8") as file:
        expected = {row["path"]: {"caption": row["caption"]} for row in csv.DictReader(file)}
    listing = listing_of(real_data / "captioned")
    assert {entry.file: entry.sample.metadata for entry in listing.entries} == expected and not listing.classes


def test_a_list_of_only_fields_leaves_the_videos_and_labels_to_the_folders(tmp_path):
    labels = {f"{name}/{name}{number}.mp4": name for name in ("run", "swim") for number in range(2)}
    listing = listing_of(lay_out(tmp_path, labels, {"scores.csv": "File;Mean Score\nrun1.mp4;0,5\nswim0.mp4;2\n"}))
    assert labels_of(listing) == labels
    assert fields_of(listing) == [{"mean_score": score} for score in (None, 0.5, 2, None)]
    (tmp_path / "scores.csv").rename(tmp_path / "exam.csv")
    with pytest.raises(sv.InputError, match="could be a split"):
        listing_of(tmp_path)


def test_several_rows_of_a_video_give_a_list(tmp_path):
    text = "path,caption,year\nv0.mp4,one,1999\nv0.mp4,two,1999\nv1.mp4,three,2001\n"
    assert fields_of(listing_of(lay_out(tmp_path, VIDEOS[:2], {"captions.csv": text}))) == [
        {"caption": ["one", "two"], "year": 1999},
        {"caption": ["three"], "year": 2001},
    ]


def test_cuts_have_their_own_fields_and_those_of_their_video(tmp_path):
    files = {"cuts.csv": "path,start,end,caption\nv0.mp4,0,1,in\nv0.mp4,1,2,out\n", "x.csv": "path,score\nv0.mp4,0.5\n"}
    assert fields_of(listing_of(lay_out(tmp_path, VIDEOS[:1], files))) == [
        {"start": 0, "stop": 1, "caption": "in", "score": 0.5},
        {"start": 1, "stop": 2, "caption": "out", "score": 0.5},
    ]


def test_a_field_has_one_type_across_lists(tmp_path):
    files = {"train.csv": "path,text\nv0.mp4,12\n", "test.csv": "path,text\nv1.mp4,twelve\n"}
    assert fields_of(listing_of(lay_out(tmp_path, VIDEOS[:2], files))) == [{"text": "12"}, {"text": "twelve"}]


@pytest.mark.parametrize(("text", "first", "note"), [
    (table("target", 0.5, 1.5, 2), {"target": 0.5}, "target (numbers)"),
    (table("speed", 0.5, 1.5, 2.5, "?"), {"speed": "0.5"}, "text, since '?' is no number"),
    (table("labels", '"[1, 5]"', '"[2, 3]"'), {"labels": [1, 5]}, "labels (lists)"),
    (table("seen", '"[1, 5]"', '"[2, 3]"', "[4]"), {"seen": [1, 5]}, "seen (lists)"),
    (table("mos,duration", "3.5,8.1", "4.25,9"), {"mos": 3.5, "duration": 8.1}, "mos (numbers)"),
    (table("caption,lang", "a,en", "b,de"), {"caption": "a", "lang": "en"}, "pass --column split=lang"),
    (table("caption,short_side", "a,1"), {"caption": "a", "list_short_side": 1}, "since short_side is taken"),
], ids=lambda value: value.partition("\n")[0] if isinstance(value, str) else "")  # fmt: skip
def test_content_is_no_label_time_or_split(tmp_path, text, first, note):
    listing = listing_of(lay_out(tmp_path, VIDEOS, {"list.csv": text}))
    assert fields_of(listing)[0] == first and not listing.classes and note in notes_of(listing)


def test_any_column_can_be_called_a_field(tmp_path):
    lay_out(tmp_path, VIDEOS, {"list.csv": table("label", 1, 2, 3)})
    listing = listing_of(tmp_path, "--column", "field=label")
    assert fields_of(listing)[:2] == [{"label": 1}, {"label": 2}] and not listing.classes
    lay_out(tmp_path, files={"list.csv": table("score", 1, 2, 3)})
    with pytest.raises(sv.InputError, match="field=scor: the columns are path, score"):
        listing_of(tmp_path, "--column", "field=scor")
