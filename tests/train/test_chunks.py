import csv
import dataclasses
import json
import zipfile
from collections import Counter

import pytest
import torch

from shards_tool.__main__ import main as shards_tool
from tests.support import videos
from tests.support.commands import fails, succeeds
from train import evaluate, predict, run
from train.recipes import presets_of
from train.scoring import metrics

PAPER = presets_of("chunks")["paper"]
CLASSES = {"verb": [""] * 125, "noun": [""] * 352}
ACTIONS = [[0, 1, 5], [2, 1, 5], [2, 7, 5]]


@pytest.mark.parametrize(("baseline", "expected"), [(False, 1_003_077), (True, 636_741)])
def test_parameter_counts(baseline, expected):
    model = dataclasses.replace(PAPER, baseline=baseline).model(CLASSES, ACTIONS)
    assert sum(parameter.numel() for parameter in model.parameters()) == expected


def test_the_action_head_is_the_outer_product_under_the_prior_and_an_unseen_pair_is_finite():
    model = PAPER.model(CLASSES, ACTIONS)
    scores = model({"clips": torch.randint(0, 255, (2, 4, 6, 3, 32, 32), dtype=torch.uint8)})
    outer = scores["verb"].exp()[:, :, None] * scores["noun"].exp()[:, None]
    torch.testing.assert_close(scores["action"].exp(), outer[:, [0, 2, 2], [1, 1, 7]])
    targets = model.targets({"verb": torch.tensor([2, 0]), "noun": torch.tensor([7, 7])})
    seen, unseen = model.losses(scores, targets)
    torch.testing.assert_close(seen, -outer[0, 2, 7].log() - scores["verb"][0, 2] - scores["noun"][0, 7])
    torch.testing.assert_close(unseen, -scores["verb"][1, 0] - scores["noun"][1, 7])
    assert metrics.top_k(scores["action"], targets["action"], 5) == 0.5


def test_the_papers_schedule_and_views():
    assert [PAPER.rate(epoch, []) for epoch in (0, 199.9, 200, 400)] == pytest.approx([0.1, 0.1, 0.01, 0.001])
    assert dataclasses.astuple(PAPER.views()) == (5, 5)


def test_many_shot_classes_equal_the_official_lists(real_data):
    def rows(name):
        return list(csv.DictReader((real_data / f"epic/annotations-55/EPIC_{name}.csv").read_text().splitlines()))

    counts = Counter((int(row["verb_class"]), int(row["noun_class"])) for row in rows("train_action_labels"))
    actions = [[*pair, count] for pair, count in counts.items()]
    found = metrics.many_shot_classes(actions)
    for label in "verb", "noun":
        assert set(found[label]) == {int(row[f"{label}_class"]) for row in rows(f"many_shot_{label}s")}
    assert {str(tuple(actions[i][:2])) for i in found["action"]} == {
        row["action_class"] for row in rows("many_shot_actions")
    }


def test_precision_and_recall_cover_the_many_shot_classes_that_occur():
    found = metrics.precision_and_recall(torch.tensor([0, 0, 0, 1, 1]), torch.tensor([0, 1, 3, 1, -1]), [0, 1, 2])
    assert found == pytest.approx({"precision": (1 / 3 + 1) / 2, "recall": (1 + 1 / 2) / 2})


@pytest.mark.parametrize(("key", "tests", "files", "verbs"), [
    ("uid", ["test_s1_timestamps", "test_s2_timestamps"], ["seen.json", "unseen.json"], 125),
    ("narration_id", ["100_test_timestamps"], ["test.json"], 97),
])  # fmt: skip
def test_from_recordings_to_a_submission(tmp_path, key, tests, files, verbs):
    paths = []
    for number, name in enumerate(["train", "validation", *tests]):
        videos.write_numbered(tmp_path / f"P0{number}_01.MP4", 40, seed=number)
        rows = [f"{10 * number + i},P0{number}_01,0.{i},1.5" + f",{i},{i}" * (number < 2) for i in range(3)]
        paths.append(tmp_path / f"EPIC_{name}.csv")
        paths[-1].write_text(
            "\n".join(
                [f"{key},video_id,start_timestamp,stop_timestamp" + ",verb_class,noun_class" * (number < 2), *rows]
            )
        )
    succeeds(shards_tool, "pack", tmp_path, "--annotations", *paths, "--resize", 48, "--out", tmp_path / "shards")
    stream, best = ["--stream", tmp_path / "shards", "--workers", 0], tmp_path / "run/best.pt"
    assert "Recipe chunks" in succeeds(run.main, *stream, "--preset", "small", "--epochs", 1, "--out", best.parent)
    quick = [best, *stream, "--clips", 1, "--crops", 1]
    report = json.loads(succeeds(evaluate.main, *quick, "--split", "val", "--json"))
    assert report["top1"] == report["action"]["top1"] and "recall" in report["verb"]
    assert ("tail_top1" in report["noun"]) == (key != "uid")
    assert "has no labels" in fails(evaluate.main, *quick)
    assert "action:" in succeeds(predict.main, best, tmp_path / "P00_01.MP4", "--clips", 1)

    assert "test ids in" in fails(evaluate.main, *quick, "--submission", tmp_path / "entry.zip")
    succeeds(evaluate.main, *quick, "--submission", tmp_path / "entry.zip", "--allow-partial")
    with zipfile.ZipFile(tmp_path / "entry.zip") as archive:
        assert archive.namelist() == files
        for number, entry in enumerate((json.loads(archive.read(name)) for name in files), 2):
            assert (entry["version"], entry["challenge"]) == ("0.1" if key == "uid" else "0.2", "action_recognition")
            assert ({"sls_pt", "sls_tl", "sls_td"} <= entry.keys()) == (key != "uid")
            assert sorted(entry["results"]) == [str(10 * number + i) for i in range(3)]
            for result in entry["results"].values():
                assert list(result["verb"]) == list(map(str, range(verbs))) and len(result["action"]) == 100
                assert {pair for pair, score in result["action"].items() if score} == {"0,0", "1,1", "2,2"}


@pytest.mark.parametrize("options", [[], ["--baseline"], ["--bursts", 0, "--features", "orb"]])
def test_it_trains_on_single_labels_too(shards, tmp_path, options):
    arguments = [
        "--stream",
        shards,
        "--recipe",
        "chunks",
        "--preset",
        "small",
        "--batch-size",
        2,
        "--max-steps",
        1,
        "--workers",
        0,
    ]
    succeeds(run.main, *arguments, "--out", tmp_path, *options)
    assert torch.load(tmp_path / "best.pt", weights_only=True)["model"]["heads.class.weight"].shape == (
        3,
        256 if "--baseline" in options else 1024,
    )
    assert "--theta does not apply" in fails(run.main, *arguments, "--theta", 0)
