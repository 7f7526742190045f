import json

import av
import numpy as np
import pytest
from PIL import Image

import streamvid as sv
import train
from tests.support import videos
from tests.support.commands import fails, succeeds
from train import predict, synthetic
from train.scoring.timeline import Timeline, clock

QUICK = ["--workers", 0, "--device", "cpu"]
ORDER = ["rise", "spin", "fall", "grow"]


@pytest.fixture(scope="module")
def joined(motions, tmp_path_factory):
    """Two test clips of each class, so one second of it."""
    files = [motions / f"videos/{name}/v_{name}_g0{group}_c01.mp4" for name in ORDER for group in (1, 2)]
    frames = np.concatenate([videos.decode_all(file) for file in files]).transpose(0, 2, 3, 1)
    synthetic.encode(path := tmp_path_factory.mktemp("joined") / "long.mp4", np.ascontiguousarray(frames))
    return path


def test_the_timeline_changes_at_the_joins(finetuned, joined, tmp_path):
    arguments = [finetuned, joined, "--window", 0.5, "--hop", 0.5, *QUICK]
    (result,) = json.loads(succeeds(predict.main, *arguments, "--json", "--plot", tmp_path / "t.png"))
    assert [one["name"] for one in result["segments"]] == ORDER
    assert [one["end"] for one in result["segments"]] == pytest.approx([1, 2, 3, 4], abs=0.01)
    assert [one["start"] for one in result["windows"]] == pytest.approx(np.arange(8) / 2, abs=0.01)
    assert "  00:01.0 to 00:02.0  spin 0." in succeeds(predict.main, *arguments)
    assert Image.open(tmp_path / "t.png").width > 1000


def test_a_moment_belongs_to_the_nearest_window():
    starts, first = np.array([0, 1, 2, 2.5]), np.array([0.9, 0.7, 0.2, 0.6])
    line = Timeline("", starts, starts + 2, np.column_stack([first, 1 - first]), ["a", "b"], 2)
    assert line.segments() == [(0, 2.5, "a", pytest.approx(0.8)), (2.5, 3.25, "b", 0.8), (3.25, 4.5, "a", 0.6)]
    assert [clock(seconds) for seconds in (0, 59.96, 3723.44)] == ["00:00.0", "01:00.0", "1:02:03.4"]


def test_a_folder_stands_for_its_videos_and_each_gets_its_own_timeline(finetuned, motions, joined, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "deep/b.MP4").symlink_to(motions / "videos/spin/v_spin_g01_c01.mp4")
    (tmp_path / "a.mp4").symlink_to(motions / "videos/fall/v_fall_g01_c01.mp4")
    results = json.loads(succeeds(predict.main, finetuned, tmp_path, "--json", *QUICK))
    assert [(one["video"], one["class"][0]["name"]) for one in results] == [
        (str(tmp_path / "a.mp4"), "fall"),
        (str(tmp_path / "deep/b.MP4"), "spin"),
    ]
    model = train.load(finetuned, device="cpu")
    assert [model.classes["class"][number] for number in model.predict(tmp_path)["class"].argmax(1)] == ["fall", "spin"]
    with pytest.raises(sv.InputError, match="is empty"):
        model.predict([])
    results = json.loads(succeeds(predict.main, finetuned, joined, tmp_path, "--window", 2, "--json", *QUICK))
    assert [len(one["windows"]) for one in results] == [3, 1, 1] and results[2]["segments"][0]["name"] == "spin"


def test_mistakes_are_named(finetuned, joined, tmp_path):
    assert "holds no videos" in fails(predict.main, finetuned, tmp_path)
    assert "--hop needs --window" in fails(predict.main, finetuned, joined, "--hop", 1)
    assert "needs --window" in fails(predict.main, finetuned, joined, "--plot", tmp_path / "t.png")
    assert "only .png" in fails(predict.main, finetuned, joined, "--window", 1, "--plot", tmp_path / "t.pdf")
    assert "which it did not write" in fails(predict.main, finetuned, joined, "--window", 1, "--plot", joined)


@pytest.mark.parametrize("held", [0, 29, 30, 45])
@pytest.mark.parametrize(("window", "hop"), [(1, 0.5), (1, 1), (0.7, 0.2)])
def test_a_held_frame_does_not_move_the_change(tmp_path, held, window, hop):
    ticks = np.arange(60) + 900 * (np.arange(60) > held)  # The class changes at frame 30.
    with av.open(tmp_path / "held.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25, width=16, height=16)
        for tick in ticks.tolist():
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    data = sv.Dataset.of_files([tmp_path / "held.mkv"]).windows(window, hop, unit="seconds")
    later = np.array([(np.arange(*span) >= 30).mean() for span in data.rows.spans])
    line = Timeline("", data.column("start"), data.column("end"), np.c_[1 - later, later], ["a", "b"], window)
    assert [one.start for one in line.segments()] == pytest.approx([0, ticks[30] / 25], abs=window)
