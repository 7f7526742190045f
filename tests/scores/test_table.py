import csv
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.scores import Frames, scoring
from tests.support import videos
from tests.support.commands import fails, succeeds
from tests.support.server import serving

HEADER = ["path", "motion", "object_motion", "pan", "tilt", "roll", "zoom", "shake", "cuts", "cut_seconds"]
QUICK = "--no-picture", "--workers", 1


def panning(seed, speed, count=12):
    """The camera moves right by `speed` pixels a frame, which at 25 frames a second is 25 / 64 short sides."""
    picture = videos.scene(64, 240, seed)
    return [picture[:, 80 + speed * n :][:, :80].copy() for n in range(count)]


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage") / "videos"
    made = {
        "=1+1.mp4": panning(0, 1),
        "a;=b.mp4": panning(1, -2),
        "edited.mp4": panning(2, 2, 10) + panning(3, 0, 15) + panning(4, -1, 9),
        "still.mp4": panning(5, 0),
    }
    for name, frames in made.items():
        videos.write(folder / name, frames, crf=12, preset="veryfast")
    return folder


@pytest.fixture
def folder(footage, tmp_path):
    return shutil.copytree(footage, tmp_path / "videos")


def table(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_the_command_writes_the_table_and_its_picture_and_lists_bad_videos(folder, tmp_path):
    (folder / "broken.mp4").write_bytes(b"no video")
    out = succeeds(main, "score", folder, "--out", tmp_path / "scores.csv", "--workers", 2)
    header, *rows = table(tmp_path / "scores.csv")
    assert header == HEADER and "1 bad video" in out and "broken.mp4" in out
    assert [row[0] for row in rows] == ["'=1+1.mp4", "a;=b.mp4", "broken.mp4", "edited.mp4", "still.mp4"]
    assert [float(row[3]) for row in rows[:2]] == pytest.approx([25 / 64, -50 / 64], rel=0.03)
    assert rows[2][1:] == [""] * 9 and rows[3][8:] == ["2", "[0.4, 1.0]"]
    assert '"a;=b.mp4"' in (tmp_path / "scores.csv").read_text()
    assert np.array(Image.open(tmp_path / "scores.png")).std() > 20

    data = sv.Dataset(folder).annotate(tmp_path / "scores.csv")
    assert data.select(data.column("motion") > 0.35).column("path").tolist() == ["=1+1.mp4", "a;=b.mp4"]
    with pytest.raises(sv.InputError, match=r"broken\.mp4 are None"):
        data.shots()
    assert len(data.select(data.column("cuts") >= 0).shots()) == 6

    (folder / "broken.mp4").unlink()
    assert "4 videos were scored by an earlier run" in succeeds(
        main, "score", folder, "--out", tmp_path / "scores.csv", *QUICK
    )
    assert len(table(tmp_path / "scores.csv")) == 5


def test_folders_shards_and_urls_score_alike(footage, dataset_of, tmp_path):
    expected = [row.scores for row in sv.score(footage).rows]
    assert [row.scores for row in sv.score(dataset_of(*sorted(footage.iterdir()))).rows] == expected
    with serving(tmp_path / "packed") as server, ThreadPoolExecutor(2) as pool:
        urls = [f"{server.url}/{shard.name}" for shard in sorted(tmp_path.glob("packed/*.tar"))]
        assert [row.scores for row in sv.score(urls, pool=pool).rows] == expected


def test_shots_start_at_their_first_frames_and_can_be_scored_in_turn(footage, tmp_path):
    sv.score(footage, tmp_path / "scores.csv")
    shots = sv.Dataset(footage).annotate(tmp_path / "scores.csv").shots()
    assert shots.column("frames").tolist() == [12, 12, 10, 15, 9, 12]
    assert [shots.span(n).start for n in (2, 3, 4)] == [0, 10, 25]
    assert shots.select([3]).windows(10).shots().column("frames").tolist() == [10, 10]
    whole = sv.Dataset(footage).annotate(tmp_path / "scores.csv").select([2])
    assert whole.windows(17).shots().column("frames").tolist() == [10, 7, 8, 9]

    sv.score(shots, tmp_path / "shots.csv")
    again = sv.Dataset(footage).annotate(tmp_path / "shots.csv")
    assert again.column("frames").tolist() == shots.column("frames").tolist() and not again.column("cuts").any()
    assert again.column("pan") * 64 / 25 == pytest.approx([1, -2, 2, 0, -1, 0], abs=0.05)
    with pytest.raises(sv.InputError, match="shards_tool score"):
        sv.Dataset(footage).shots()


def test_overlapping_and_repeated_rows_score_as_they_do_alone(footage):
    windows = sv.Dataset(footage / "edited.mp4").windows(16, hop=6)
    alone = [sv.score(windows.select([n])).rows[0].scores for n in range(4)]
    assert [row.scores for row in sv.score(windows.select([3, 1, 1, 0, 2])).rows] == [alone[n] for n in (3, 1, 0, 2)]
    assert [scores.cut_seconds for scores in alone] == [[0.4], [0.4], [1.0], [1.0]]


def test_clips_that_were_cut_from_one_recording_keep_their_own_scores(folder, tmp_path):
    (tmp_path / "list.csv").write_text("path,label,start,end\nedited.mp4,a,0,0.4\nedited.mp4,b,1.0,1.36\n")
    succeeds(main, "pack", folder, "--annotations", tmp_path / "list.csv", "--out", tmp_path / "shards", "--workers", 1)
    sv.score(tmp_path / "shards", tmp_path / "scores.csv")
    data = sv.Dataset(tmp_path / "shards").annotate(tmp_path / "scores.csv")
    assert data.column("pan")[data.column("class").argsort()] * 64 / 25 == pytest.approx([2, -1], abs=0.1)


def test_a_killed_run_goes_on_and_a_changed_video_is_scored_again(folder, tmp_path, monkeypatch):
    out, measure, seen = tmp_path / "scores.csv", scoring.measure, []

    def measure_two(location, *args, **options):
        seen.append(location.source)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return measure(location, *args, **options)

    monkeypatch.setattr(scoring, "measure", measure_two)
    with pytest.raises(KeyboardInterrupt):
        sv.score(folder, out)
    assert not out.exists()
    (journal,) = tmp_path.glob(".scores.csv.progress/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])  # As if cut off in the second row.
    report = sv.score(folder, out)
    assert report.resumed == 1 and seen[3:] == ["a;=b.mp4", "edited.mp4", "still.mp4"]
    assert report.rows == sv.score(folder).rows

    shutil.copy(folder / "=1+1.mp4", folder / "still.mp4")
    assert sv.score(folder, out).resumed == 3 and table(out)[4][1:] == table(out)[1][1:]


def test_parts_and_ranks_make_the_same_table(footage, tmp_path, monkeypatch):
    sv.score(footage, tmp_path / "whole.csv")
    for part in "2/3", "0/3":
        assert "This part is done" in succeeds(
            main, "score", footage, "--out", tmp_path / "a.csv", "--part", part, *QUICK
        )
    assert not (tmp_path / "a.csv").exists()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert sv.score(footage, tmp_path / "a.csv").resumed == 0
    assert table(tmp_path / "a.csv") == table(tmp_path / "whole.csv")


def test_other_files_are_not_replaced(footage, tmp_path):
    out, picture = tmp_path / "scores.csv", tmp_path / "scores.png"
    picture.write_bytes(b"mine")
    assert "Drew no picture" in succeeds(main, "score", footage, "--out", out, "--workers", 1)
    out.write_text(edited := out.read_text().replace("0.00000", "7", 1))
    assert "--overwrite" in fails(main, "score", footage, "--out", out, *QUICK)
    assert out.read_text() == edited and picture.read_bytes() == b"mine"
    succeeds(main, "score", footage, "--out", out, "--overwrite", *QUICK)
    assert "--overwrite" in fails(main, "score", footage / "still.mp4", "--out", out, *QUICK)


@pytest.mark.parametrize("options", [{"out": "a.txt"}, {"out": 3}, {"part": (2, 2)}, {"part": "0/2"}, {"pool": 4}])
def test_mistakes_are_named(footage, options):
    with pytest.raises(sv.StreamvidError, match=r"out|\.csv|part|pool"):
        sv.score(footage, **options)


@pytest.mark.parametrize(("options", "level"), [((), 255 * 34 / 64), (("--bound", 4, "--size", 32), 255 * 5 / 8)])
def test_flow_writes_denseflows_files(folder, tmp_path, options, level):
    (folder / "broken.mp4").write_bytes(b"no video")
    command = "flow", folder, "--out", (out := tmp_path / "flow"), "--workers", 1, *options
    assert "broken.mp4" in succeeds(main, *command, "--part", "0/2")
    assert sorted(path.name for path in out.glob("[!.]*")) == ["=1+1", "still"]
    assert "2 were there" in succeeds(main, *command)
    names = sorted(path.name for path in (out / "a;=b").iterdir())
    assert names == [f"flow_{axis}_{number:05d}.jpg" for axis in "xy" for number in range(1, 12)]
    x, y = (cv2.imread(str(out / "a;=b" / f"flow_{axis}_00005.jpg"), cv2.IMREAD_UNCHANGED) for axis in "xy")
    assert x.shape == ((32, 40) if options else (64, 80))
    assert (np.median(x), np.median(y)) == pytest.approx((level, 127.5), abs=1.5)
    assert "another --bound" in fails(main, *command, "--bound", 20)
    assert "not empty" in fails(main, "flow", folder, "--out", folder)


def test_flow_goes_on_after_videos_are_mended_added_changed_and_removed(tmp_path):
    def put(name, count):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        videos.write(path, [videos.scene(32, 32, number) for number in range(count)], "mpeg4")

    def pairs():
        return {path.name: len(list(path.iterdir())) // 2 for path in (tmp_path / "flow").glob("[!.]*")}

    for name, count in ("in/a.mp4", 2), ("in/b.mp4", 3), ("in/gone.mp4", 2), ("other/a.mp4", 7):
        put(name, count)
    (tmp_path / "in/bad.mp4").write_bytes(b"no video")
    options = "--out", tmp_path / "flow", "--workers", 1
    succeeds(main, "flow", tmp_path / "in", *options)
    (tmp_path / "in/gone.mp4").unlink()
    for name, count in ("in/bad.mp4", 4), ("in/a.avi", 5), ("in/b.mp4", 6):
        put(name, count)
    assert "1 were there" in succeeds(main, "flow", tmp_path / "in", *options)
    assert "4 were there" in succeeds(main, "flow", tmp_path / "in", *options)
    assert "another video" in fails(main, "flow", tmp_path / "other", *options)
    assert pairs() == {"a": 1, "a-0": 4, "b": 5, "bad": 3, "gone": 1}


def test_frames_are_those_that_a_dataset_gives(real_data):
    for name in "phones/sample_rotate_and_reflect.mp4", "videos/video_90.mov", "videos/test_non_zero_start.mp4":
        data = sv.Dataset(real_data / name)
        seconds, pixels = next(iter(Frames(data.location(0))))
        assert seconds == 0 and np.array_equal(pixels, data[0].read([0])[0])
