"""Files written by release 0.1.0, from generated video. Every later release must open them. Never rewrite them."""

import json
import shutil
from pathlib import Path

import pytest

import streamvid as sv
from shards_tool.__main__ import main as shards_tool
from tests.support import videos
from tests.support.commands import succeeds
from train import evaluate, predict, run

PINNED = Path(__file__).with_name("version-1")
EXPECTED = json.loads((PINNED / "expected.json").read_text())


def test_the_shard_opens_whole():
    assert "6 videos, all decoded" in succeeds(shards_tool, "verify", PINNED / "000.tar", "--decode")
    data = sv.Dataset(PINNED / "000.tar")
    assert data.classes == ["even", "odd"] and data.splits == {"train": 5, "val": 1}
    for number, batch in enumerate(sv.Loader(data, sv.EveryFrame(), workers=0, device="cpu")):
        assert list(map(videos.read_number, batch["rgb"][0])) == list(range(10 + number))
        assert batch.labels["class"].item() == number % 2 and data.describe(number)["metadata"] == {"number": number}


def test_the_loader_state_resumes_on_the_same_samples_and_frames():
    loader = sv.Loader(sv.Dataset(PINNED / "000.tar"), sv.Segments(2), shuffle=True, seed=7, workers=0, device="cpu")
    loader.load_state_dict(json.loads((PINNED / "state.json").read_text()))
    assert [[batch.sources[0], *batch.frame_indices[0].tolist()] for batch in loader] == EXPECTED["rest"]


def test_the_checkpoint_predicts_the_same_and_resumes(tmp_path):
    succeeds(shards_tool, "unpack", PINNED / "000.tar", "--out", tmp_path / "videos")
    (result,) = json.loads(
        succeeds(predict.main, PINNED / "last.pt", tmp_path / "videos/0.mp4", "--json", "--device", "cpu")
    )
    assert {guess["name"]: guess["probability"] for guess in result["class"]} == pytest.approx(
        EXPECTED["probabilities"], abs=1e-3
    )
    shutil.copy(PINNED / "last.pt", tmp_path)
    assert "Epoch 2:" in succeeds(
        run.main, "--stream", PINNED / "000.tar", "--out", tmp_path, "--resume", "--workers", 0
    )


def test_the_checkpoint_is_evaluated_with_its_overlap_unknown_until_it_is_resumed(tmp_path):
    arguments = ["--stream", PINNED / "000.tar", "--workers", 0]
    testing = [*arguments, "--split", "train", "--json", "--crops", 1]
    assert json.loads(succeeds(evaluate.main, PINNED / "last.pt", *testing))["overlap"] is None
    shutil.copy(PINNED / "last.pt", tmp_path)
    succeeds(run.main, *arguments, "--out", tmp_path, "--resume")
    assert json.loads(succeeds(evaluate.main, tmp_path / "last.pt", *testing))["overlap_videos"] == 5


def test_packing_over_the_shard_keeps_its_videos_splits(tmp_path):
    def splits(data):
        return {ids[0]: data.describe(number)["splits"] for number, ids in enumerate(data.contents.tolist())}

    succeeds(shards_tool, "unpack", PINNED / "000.tar", "--out", tmp_path / "videos/one")
    (tmp_path / "out").mkdir()
    shutil.copy(PINNED / "000.tar", tmp_path / "out")
    succeeds(shards_tool, "pack", tmp_path / "videos", "--out", tmp_path / "out", "--overwrite")
    assert splits(sv.Dataset(tmp_path / "out")) == splits(sv.Dataset(PINNED / "000.tar"))
