import json

import numpy as np
import pytest
from PIL import Image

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
    line = Timeline("", starts, starts + 2, np.column_stack([first, 1 - first]), ["a", "b"])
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
    results = json.loads(succeeds(predict.main, finetuned, joined, tmp_path, "--window", 2, "--json", *QUICK))
    assert [len(one["windows"]) for one in results] == [3, 1, 1] and results[2]["segments"][0]["name"] == "spin"


def test_mistakes_are_named(finetuned, joined, tmp_path):
    assert "holds no videos" in fails(predict.main, finetuned, tmp_path)
    assert "--hop needs --window" in fails(predict.main, finetuned, joined, "--hop", 1)
    assert "needs --window" in fails(predict.main, finetuned, joined, "--plot", tmp_path / "t.png")
    assert "which it did not write" in fails(predict.main, finetuned, joined, "--window", 1, "--plot", joined)
