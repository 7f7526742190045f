"""The manual's examples of Lightning, Accelerate and the Trainer, on two ranks."""

import json
from pathlib import Path

import pytest

import streamvid as sv
from tests.support.ranks import torchrun

TRAIN, VAL = 13, 3  # Neither divides among two ranks.


@pytest.fixture(scope="module")
def results(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    with sv.ShardWriter(folder / "shards", classes=["a", "b", "c"]) as writer:
        for number, path in enumerate(sorted(clips.glob("*/*"))[: TRAIN + VAL]):
            writer.write(path, label=number % 3, split="train" if number < TRAIN else "val")
    result = torchrun(2, Path(__file__).with_name("resuming.py"), folder, ACCELERATE_USE_CPU="1")
    assert result.code == 0, result.err[-4000:]
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", ["lightning", "accelerate", "trainer"])
def test_every_step_resumes_with_the_same_pixels_and_no_filler_counts(results, name):
    for whole, resumed, counted in (result[name] for result in results):
        assert {step for step, _ in resumed} >= set(range(1, len(whole))) and counted == VAL
        assert all(batches == whole[step:] for step, batches in resumed)
        assert whole[:2] != whole[2:4]
    for epoch in slice(0, 2), slice(2, 4):
        samples = [sample for result in results for batch, _ in result[name][0][epoch] for sample in batch]
        assert sorted(samples) == list(range(TRAIN))
