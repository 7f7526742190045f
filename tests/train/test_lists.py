"""Choosing what is trained and tested on: lists, balanced classes, and the split val."""

import json
from collections import Counter

import pytest
import torch

from tests.support.commands import fails, succeeds
from train import evaluate, run
from train.engine import census
from train.engine.checkpoint import Checkpoint
from train.engine.stepper import Stepper

QUICK = ["--workers", 0, "--device", "cpu"]


@pytest.fixture
def stepped(monkeypatch):
    """The class of every sample that is trained on."""
    labels, real = [], Stepper.step
    monkeypatch.setattr(
        Stepper, "step", lambda s, b, *rest: labels.extend(b.labels["class"].tolist()) or real(s, b, *rest)
    )
    return labels


@pytest.fixture
def listed(data, tmp_path):
    """Eight training videos, relabelled as seven `common` and one `rare`, and two test videos."""
    training, test = (data.subset(split).column("path") for split in ("train", "test"))
    rows = zip([*training[:8], *test[:2]], ["common"] * 7 + ["rare"] * 2 + ["common"], strict=True)
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in rows))
    return tmp_path / "list.csv"


def test_a_list_selects_and_relabels_and_a_balanced_run_resumes_exactly(shards, data, listed, stepped, tmp_path):
    stream = ["--stream", shards, *QUICK]
    options = [*stream, "--preset", "small", "--frames", 2, "--batch-size", 4, "--epochs", 2]
    succeeds(run.main, *options, "--list", listed, "--balance", "--out", tmp_path / "whole")
    assert Counter(stepped) == {0: 8, 1: 8}
    succeeds(run.main, *options, "--list", listed, "--balance", "--out", tmp_path / "parts", "--max-steps", 1)
    resume = [*stream, "--resume", tmp_path / "parts"]
    assert "another --list" in fails(run.main, *resume)
    (tmp_path / "other.csv").write_text(listed.read_text().replace("common", "rare", 1))
    assert "another --list" in fails(run.main, *resume, "--list", tmp_path / "other.csv")
    succeeds(run.main, *resume, "--list", listed)
    whole, parts = (Checkpoint.load(tmp_path / name / "last.pt") for name in ("whole", "parts"))
    torch.testing.assert_close(whole.weights, parts.weights, rtol=0, atol=0)
    assert parts.classes == {"class": ["common", "rare"]}
    assert set(parts.trained_on.tolist()) == set(data.subset("train").contents[:8].ravel().tolist())

    report = json.loads(succeeds(evaluate.main, tmp_path / "whole", *stream, "--list", listed, "--json", "--crops", 1))
    assert (report["videos"], report["overlap"], set(report["per_class"])) == (2, 0, {"common", "rare"})


@pytest.mark.parametrize(("more", "share"), [([], 1 / 8), (["--balance"], 1 / 2)])
def test_a_frozen_backbones_head_is_balanced_too(shards, backbone, listed, stepped, tmp_path, more, share):
    options = ["--recipe", "finetune", "--backbone", backbone, "--epochs", 1, "--batch-size", 512, "--list", listed]
    succeeds(run.main, "--stream", shards, *options, *more, "--out", tmp_path / "run", *QUICK)
    assert sum(stepped) / len(stepped) == pytest.approx(share, abs=0.03)


def test_a_run_can_train_on_val_too_and_is_then_not_tested_on_it(shards, data, stepped, tmp_path):
    stream = ["--stream", shards, "--out", tmp_path, *QUICK]
    succeeds(run.main, *stream, "--preset", "small", "--frames", 2, "--epochs", 1, "--with-val", "--max-steps", 1)
    assert "0 validation videos" in succeeds(run.main, *stream, "--resume")
    assert len(stepped) == data.splits["train"] + data.splits["val"]
    assert "were trained on" in fails(evaluate.main, tmp_path, "--stream", shards, "--split", "val")
    assert "trained without --balance" in fails(run.main, *stream, "--resume", "--balance")


def test_the_classes_and_what_is_left_out_are_named(shards, data, backbone, tmp_path):
    rows = ["a,train", "a,train", "b,train", "c,extra", "c,test", "a,test"]

    def listed(rows):
        lines = (f"{path},{row},x\n" for path, row in zip(data.column("path"), rows, strict=False))
        (tmp_path / "list.csv").write_text("path,label,split,activity\n" + "".join(lines))
        return ["--stream", shards, "--list", tmp_path / "list.csv", *QUICK]

    options = ["--recipe", "finetune", "--backbone", backbone, "--max-steps", 1, "--out", tmp_path / "run"]
    assert "only one class, 'a'" in fails(run.main, *listed(rows[:2] + rows[3:]), *options)
    assert (
        "Training videos by class: a (2), b (1). No training video: c. Not used in this run: extra (1), test (2). "
        "Columns taken as fields, not as labels: activity.\n"
    ) in succeeds(run.main, *listed(rows), *options)
    assert "no training video (class): c\n" in succeeds(evaluate.main, tmp_path / "run", *listed(rows))
    assert "no training video" not in succeeds(evaluate.main, tmp_path / "run", *listed(rows), "--split", "train")
    listed([f"c{number},train" for number in [0, *range(13)]])
    many = data.subset(None).annotate(tmp_path / "list.csv", only=True)
    assert "13 classes, from c0 (2) down to c" in census.summary(many)
