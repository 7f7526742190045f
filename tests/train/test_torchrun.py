import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.support.commands import succeeds
from tests.support.ranks import torchrun
from train import evaluate


def train(ranks, shards, out, *arguments, stop=""):
    """The samples that were trained on, in order."""
    notes = out.with_name("notes")
    shutil.rmtree(notes, ignore_errors=True)
    notes.mkdir()
    common = ["--stream", shards, "--preset", "small", "--epochs", 2, "--batch-size", 6, "--out", out]
    result = torchrun(
        ranks, Path(__file__).with_name("spy.py"), *common, *arguments, SPY=str(notes), SPY_STOP=str(stop)
    )
    assert ("Stopped" if stop != "" else "Done") in result.out, result.err
    steps = [[json.loads(line) for line in path.read_text().splitlines()] for path in sorted(notes.iterdir())]
    return [sample for step in zip(*steps, strict=True) for _, samples in step for sample in samples]


@pytest.fixture(scope="module")
def unbroken(shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    return out, train(3, shards, out, "--workers", 0)


def test_a_killed_job_resumes_on_the_remaining_samples_and_ends_with_the_same_weights(shards, unbroken, tmp_path):
    whole, samples = unbroken
    assert sorted(samples) == sorted([*range(15)] * 2)
    before = train(3, shards, tmp_path / "run", "--workers", 1, stop=0)
    assert before == samples[:6]
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert before + train(2, shards, tmp_path / "copy", "--workers", 0, "--resume") == samples
    assert before + train(3, shards, tmp_path / "run", "--workers", 0, "--resume") == samples
    weights = [torch.load(folder / "last.pt", weights_only=True)["model"] for folder in (tmp_path / "run", whole)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_evaluation_counts_each_video_once(shards, unbroken):
    arguments = [
        unbroken[0] / "last.pt",
        "--stream",
        shards,
        "--split",
        "train",
        "--json",
        "--crops",
        1,
        "--workers",
        0,
    ]
    result = torchrun(2, "-m", "train.evaluate", *arguments, "--batch-size", 3)
    assert json.loads(result.out[result.out.index("{") :]) == json.loads(succeeds(evaluate.main, *arguments))


def test_the_chunks_recipe_runs_on_two_ranks_from_one_shard(shards, tmp_path):
    assert len(train(2, shards / "000.tar", tmp_path / "run", "--recipe", "chunks", "--workers", 0)) > 4
