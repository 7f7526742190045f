import io
import json
import pickle
import tarfile
from fractions import Fraction

import numpy as np
import pytest
import torch
import webdataset as wds

import streamvid as sv
from shards_tool.__main__ import main
from tests.support import videos
from tests.support.commands import succeeds

A, B, C = "apple/v_apple_g01_c01.mp4", "Berry/v_Berry_g02_c01.mp4", "cherry/v_cherry_g13_c01.mp4"  # 20, 29, 43 frames.


@pytest.fixture
def listed(tmp_path):
    def write(text, name="list.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def batches(data, sampler=None, **options):
    return list(sv.Loader(data, sampler or sv.Clip(2), **{"batch_size": 2, "workers": 0, "device": "cpu"} | options))


def by_path(data, name):
    return dict(zip(data.column("path"), data.column(name).tolist(), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        f'path,caption,score\n{A},"one, two",0.5\n{B},three,\n',
        f"\ufeffMy list\r\n\r\nPath;Caption;Score\r\n{A.upper()};one, two;0,5\r\n;;\r\n{B};three;NA\r\n",
        f"score\tfile\tcaption\n0.5\t/mnt/videos/{A}\tone, two\n\t{B[6:-4]}\tthree\n",
        json.dumps({"path": A, "caption": "one, two", "score": 0.5})
        + "\n"
        + json.dumps({"path": B, "caption": "three"}),
    ],
)
def test_fields_reach_the_batch_however_the_list_is_saved(data, listed, text):
    annotated = data.annotate(listed(text), only=True)
    annotated = annotated.select(np.argsort([path.lower() for path in annotated.column("path")]))
    first, second = batches(annotated, batch_size=1)
    assert (first.fields["caption"], second.fields["caption"]) == (["one, two"], ["three"])
    assert first.fields["score"].tolist() == [0.5] and second.fields["score"].isnan().all()
    assert np.isnan(data.annotate(listed(text)).column("score")).sum() == 23


def test_a_later_list_replaces_only_what_it_names(data, listed):
    both = data.annotate(listed(f"path,n,tags\n{A},1,[1]\n{B},2,[]")).annotate(
        listed(f"path,n\n{B},5\n{C},6"), only=True
    )
    assert by_path(both, "n") == {B: 5, C: 6} and by_path(both, "tags") == {B: [], C: None}
    assert batches(both)[0].fields["n"].dtype == torch.int64


def test_labels_and_splits_are_replaced(shards, listed):
    train = sv.Dataset(shards, "train")
    moved, held = train.column("path")[0], sv.Dataset(shards, "test").column("path")[0]
    changed = train.annotate(listed(f"path,label,split\n{moved},,Validation\n{held},date,train\n"))
    assert changed.classes == [*train.classes, "date"] and len(changed) == len(train)
    assert by_path(changed, "class")[held] == 3 and moved not in changed.column("path")
    assert by_path(changed.subset("val"), "class")[moved] == train.labels["class"][0]


def test_a_wholly_new_set_of_labels_replaces_the_classes(data, listed):
    relabelled = data.annotate(listed(f"{A} outdoor\n{B} indoor\n", "list.txt"), only=True)
    assert relabelled.classes == ["indoor", "outdoor"] and by_path(relabelled, "class") == {A: 1, B: 0}
    assert by_path(data.annotate(listed(f"path,label\n{A},0.25\n"), only=True), "label") == {A: 0.25}


def test_a_video_with_several_captions_is_several_rows(data, listed):
    rows = data.annotate(listed(f"path,caption\n{A},x\n{A},y\n{A},x\n"), only=True)
    assert rows.column("caption").tolist() == ["x", "y"]


def test_a_path_that_a_spreadsheet_guards_still_matches(tmp_path, listed):
    videos.write_numbered(tmp_path / "videos/=1+1.mp4", 3)
    assert sv.Dataset(tmp_path / "videos").annotate(listed("path,n\n'=1+1.mp4,4")).column("n").tolist() == [4]


def test_rows_with_times_are_spans_of_the_uncut_video(data, listed):
    file = listed(f"path,start,end,act\n{C},0.4,0.6,a\n{C},0:01,1.9,b\n{A},,,c\n")
    spans = data.annotate(file, only=True)
    spans = spans.select(np.argsort(spans.column("act")))
    (batch,) = batches(spans, sv.EveryFrame(at_most=99), batch_size=3)
    for rgb, numbers, mask, expected in zip(
        batch["rgb"], batch.frame_indices, batch.mask, [(10, 15), (25, 43), (0, 20)], strict=True
    ):
        assert [videos.read_number(frame) for frame in rgb[mask]] == numbers[mask].tolist() == list(range(*expected))
    assert np.allclose(spans.column("seconds"), [0.2, 0.72, 0.8]) and np.allclose(spans.column("start"), [0.4, 1, 0])
    assert len(spans.annotate(file)) == 3
    for batch in batches(spans.select([0] * 8), sv.Clip(7), shuffle=True):
        assert batch.frame_indices.tolist() == [[10, 11, 12, 13, 14, 14, 14]] * 2 and batch.mask.sum() == 10


@pytest.mark.parametrize(
    "names", ["start_ms,end_ms", "onset_ms,offset_ms", "startTimeMs,endTimeMs", "trim_start_ms,trim_end_ms"]
)
def test_times_have_other_names_and_units(data, listed, names):
    assert data.annotate(listed(f"path,{names}\n{C},400,600\n"), only=True).rows.spans.tolist() == [[10, 15]]


def test_columns_that_are_no_times_and_rows_about_other_videos_change_nothing(data, listed, caplog):
    text = f"path,start_year,end_year,start_date,offset\n{A},2019,2020,2019-01-02,3\nother.mp4,1,2,2019-01-02,3\n"
    rows = data.annotate(listed(text), only=True)
    assert rows.rows.spans is None and rows.field_names[-4:] == ["start_year", "end_year", "start_date", "offset"]
    assert "1 row(s) name no video" in caplog.text


@pytest.mark.parametrize(("hop", "decimals"), [(1, 2), (4, 1), (4, 6)])
def test_rounded_times_find_their_windows_and_leave_the_others(tmp_path, listed, hop, decimals):
    windows = sv.Dataset(videos.write_numbered(tmp_path / "a.mp4", 60, fps=Fraction(30000, 1001))).windows(16, hop)
    times = enumerate(zip(windows.column("start").round(decimals), windows.column("end").round(decimals), strict=True))
    scored = windows.annotate(
        listed("path,start,end,n\n" + "".join(f"a.mp4,{a},{b},{n}\n" for n, (a, b) in times if n % 3))
    )
    assert scored.rows.spans.tolist() == windows.rows.spans.tolist()
    assert np.array_equal(scored.column("n"), [n if n % 3 else np.nan for n in range(len(windows))], equal_nan=True)


def test_spellings_gaps_and_taken_names_make_no_new_classes_or_columns(data, listed):
    assert data.annotate(listed(f"path,label\n{A},BERRY\n{C},Berry\n")).classes == data.classes
    rows = data.annotate(listed(f"path,label,split,height\n{A},2,NA,1.8\n{B},NA,,\n"))
    assert (rows.classes, rows.splits) == (data.classes, data.splits)
    assert (by_path(rows, "class")[A], by_path(rows, "class")[B], by_path(rows, "list_height")[A]) == (2, 1, 1.8)


def test_the_times_of_a_recording_find_the_clips_that_were_cut_from_it(tmp_path, listed):
    videos.write_numbered(tmp_path / "videos/long.mp4", 100)
    cuts = listed("path,start,end,label\nlong.mp4,1,2,a\nlong.mp4,2.4,3.4,b\n")
    succeeds(main, "pack", tmp_path / "videos", "--annotations", cuts, "--out", tmp_path / "shards", "--resize", 48)
    data = sv.Dataset(tmp_path / "shards")
    rows = data.annotate(listed("path,start,end,n\nlong.mp4,1,2,0\nlong.mp4,2.8,3,1\n"))
    firsts = {row.fields["n"]: (videos.read_number(row[0]), len(row)) for row in rows}
    assert firsts == {0: (25, 25), 1: (70, 5)}
    windows = data.windows(10)
    text = "".join(
        f"long.mp4,{a},{b},{n}\n" for n, (a, b) in enumerate(zip(*map(windows.column, ("start", "end")), strict=True))
    )
    assert windows.annotate(listed("path,start,end,n\n" + text)).column("n").tolist() == list(range(6))
    assert [videos.read_number(row[0]) for row in windows] == (25 * windows.column("start")).round().tolist()
    with pytest.raises(sv.InputError, match="packed as clips"):
        data.annotate(listed("path,start,end\nlong.mp4,0,0.5\n"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,n\nother.mp4,1\n", "names no video of the dataset.*other.mp4"),
        (f"path,start,end\n{A},0.5,3\n", "row 2.*past the end.*0.80 s"),
        (f"path,start,end\n{A},0.9,1\n", "past the end"),
        (f"path,start_frame,end_frame\n{A},3,9\n", "start_frame could hold the start of a span"),
        (f"path,gesture_start,gesture_end\n{A},0.1,0.5\n", "name them start and end"),
        (f"path,split\n{A},train\n{B[:-4]}.avi,test\n", f"row 3: .*avi is not in the dataset, but could mean {B}"),
        (f"path,split\n{A},train\n{B.replace('Berry/', 'berries/')},test\n", f"could mean {B}"),
        (f"path,start\n{A},0.5\n", "start and end"),
        (f"path,split\n{A},train\n{A},test\n", "row 3.*'test', and 'train'"),
        (f"path,label\n{A},7\n", "class number 7"),
        (f"{A} 1\n{B} 2\n", "numbers the dataset's classes in another way"),
        (f'path,caption\n{A},"Hello, he says\n{B},A cat\n', "row 2 opens a quote"),
        (f"path,label\n{A},1\n{B},2\n{C},?\n", "'\\?' is no class number"),
        (f"{A} 20 2\n", "which of"),
        ("name,n\nx,1\n", "path"),
        ("", "path"),
    ],
)
def test_a_bad_list_names_its_cause(data, listed, text, cause):
    with pytest.raises(sv.InputError, match=cause):
        data.annotate(listed(text), only=True)


def test_stored_fields_keep_their_type_in_every_batch(tmp_path, clips):
    notes = [
        {"n": 1, "id": 2**40 + 1, "boxes": [[1, 2]], "ok": True},
        {"n": 2.5, "id": 3, "ok": False},
        {"id": 4, "ok": True},
    ]
    with sv.ShardWriter(tmp_path / "shards") as writer:
        for note in notes:
            writer.write(clips / A, metadata=note)
    seen = []

    def look(clips, ctx):
        seen.append((ctx.fields["id"].tolist(), dict(ctx.labels)))
        return clips

    one, two, three = batches(sv.Dataset(writer.pattern), batch_size=1, transforms=[look])
    assert [batch.fields["n"].dtype for batch in (one, two, three)] == [torch.float32] * 3
    assert three.fields["n"].isnan().all() and (one.fields["boxes"], two.fields["boxes"]) == ([[[1, 2]]], [None])
    assert seen == [([note["id"]], {}) for note in notes] and two.fields["ok"].dtype == torch.bool
    assert pickle.loads(pickle.dumps(one)).fields["boxes"] == [[[1, 2]]] and set(one.fields) == set(notes[0])


def test_the_fields_of_other_programs_shards_reach_the_batch(tmp_path, clips):
    with tarfile.open(tmp_path / "theirs.tar", "w") as tar:
        for n in range(2):
            np.save(array := io.BytesIO(), np.full((20, 2), n))
            members = {"mp4": (clips / A).read_bytes(), "txt": b"text %d" % n, "json": b'{"score": %d.5}' % n}
            for name, content in (members | {"pose.npy": array.getvalue()}).items():
                info = tarfile.TarInfo(f"{n}.{name}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    stages = sv.Stages(sv.Clip(2, views=2))
    stream = wds.WebDataset(str(tmp_path / "theirs.tar"), shardshuffle=False).compose(stages.decode, stages.batch(2))
    for (batch,) in (
        batches(sv.Dataset(tmp_path / "theirs.tar"), sv.Clip(2, views=2)),
        pickle.loads(pickle.dumps(list(stream))),
    ):
        assert batch.fields["txt"] == ["text 0", "text 1"] and batch.fields["score"].tolist() == [0.5, 1.5]
        assert np.array_equal(batch.fields["pose"][1], np.ones((20, 2))) and batch["rgb"].shape[:3] == (2, 2, 2)
