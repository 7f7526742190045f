import dataclasses
import json
import pickle

import pytest
import torch
from sklearn.metrics import confusion_matrix

import streamvid as sv
from shards_tool.__main__ import main as shards_tool
from tests.support.commands import fails, succeeds
from tests.support.views import single_view_loaders
from train import evaluate, predict, run
from train.engine.checkpoint import Checkpoint
from train.engine.ranks import Ranks
from train.recipes import presets_of
from train.scoring import metrics
from train.scoring.ensemble import Ensemble
from train.scoring.probabilities import labels_by_name

QUICK = ["--workers", 0, "--device", "cpu"]
ONE_VIEW = ["--clips", 1, "--crops", 1]


@pytest.fixture(scope="module")
def trained(shards, tmp_path_factory):
    """Two checkpoints, of different clip lengths."""
    folders = [tmp_path_factory.mktemp("run") for _ in range(2)]
    for frames, out in enumerate(folders, 2):
        succeeds(
            run.main, "--stream", shards, "--preset", "small", "--frames", frames, "--epochs", 3, "--out", out, *QUICK
        )
    return [folder / "best.pt" for folder in folders]


def probabilities(paths, data):
    return Ensemble(paths, Ranks(torch.device("cpu"))).probabilities(data, clips=None, crops=None, workers=0)["class"]


def test_the_report_counts_the_ensembles_mean_probabilities(trained, shards, data, tmp_path):
    test = data.subset("test")
    mean = (probabilities(trained[:1], test) + probabilities(trained[1:], test)) / 2
    torch.testing.assert_close(probabilities(trained, test), mean)
    right = mean.argmax(1).numpy() == test.labels["class"]
    report = json.loads(
        succeeds(evaluate.main, *trained, "--stream", shards, "--json", "--confusion", tmp_path / "c.png", *QUICK)
    )
    assert (report["videos"], report["top1"]) == (6, pytest.approx(right.mean()))
    assert report["per_class"] == {
        name: right[test.labels["class"] == number].mean() for number, name in enumerate(data.classes)
    }
    assert (tmp_path / "c.png").stat().st_size


@pytest.mark.parametrize("name", ["tcdc", "chunks"])
def test_views_from_one_decode_give_the_mean_of_a_loader_for_each(data, tmp_path, name):
    recipe, some = dataclasses.replace(presets_of(name)["small"], size=40, crop=32, test_clips=2), data.select([0, 23])
    torch.manual_seed(0)
    model = recipe.model(data.label_classes, [])
    batches = [next(iter(loader)).outputs for loader in single_view_loaders(recipe, some, 2, batch_size=2)]
    with torch.no_grad():
        for module in model.modules():  # With batch norm's first statistics, all inputs would score alike.
            module.momentum = 1
        model(batches[0])
        each = torch.stack([model.eval()(outputs)["class"].exp() for outputs in batches])
    Checkpoint(recipe, data.label_classes, [], 1, model.state_dict()).save(tmp_path / "a.pt")
    assert each.std(0).max() > 1e-3
    torch.testing.assert_close(probabilities([tmp_path / "a.pt"], some), each.mean(0))


def test_outputs_replace_only_what_the_same_option_wrote(trained, shards, tmp_path):
    arguments, weights = [trained[0], "--stream", shards, *QUICK, *ONE_VIEW], trained[0].read_bytes()
    for option in "--confusion", "--submission":
        for path in trained[0], trained[0].with_name("curves.png"), tmp_path:
            assert f"{option} would replace {path}" in fails(evaluate.main, *arguments, option, path)
    assert trained[0].read_bytes() == weights
    for _ in range(2):
        succeeds(evaluate.main, *arguments, "--confusion", tmp_path / "c.png")


def test_predict_on_a_file_agrees_with_evaluate_on_its_shard(trained, data, clips):
    test = data.subset("test")
    files = [clips / test.location(number).source for number in range(len(test))]
    printed = json.loads(succeeds(predict.main, trained[0], *files, "--json", *QUICK))
    for result, expected in zip(printed, probabilities(trained[:1], test), strict=True):
        assert {guess["name"]: guess["probability"] for guess in result["class"]} == pytest.approx(
            dict(zip(data.classes, expected.tolist(), strict=True)), abs=1e-5
        )
    assert "none.mp4 does not exist" in fails(predict.main, trained[0], "none.mp4")


def test_other_classes_are_refused_but_can_be_fine_tuned(trained, clips, tmp_path):
    with sv.ShardWriter(tmp_path / "other", classes=["x", "y", "z"]) as writer:
        for label, path in enumerate(sorted(clips.glob("*/*"))[:3]):
            writer.write(path, label=label)
    stream = ["--stream", tmp_path / "other", *QUICK]
    assert "the class 'x', which is not among" in fails(evaluate.main, trained[0], *stream, "--split", "train")
    succeeds(run.main, *stream, "--init", trained[0], "--lr", 0, "--epochs", 1, "--out", tmp_path / "tuned")
    old, new = Checkpoint.load(trained[0]), Checkpoint.load(tmp_path / "tuned/best.pt")
    kept = [
        torch.equal(old.weights[name], new.weights[name])
        for name, _ in new.model(torch.device("cpu")).named_parameters()
    ]
    assert kept.count(False) == 4 and new.classes == {"class": ["x", "y", "z"]} and new.recipe.frames == 2


def test_another_folds_test_videos_are_refused(trained, shards):
    assert "Train with --fold 2" in fails(evaluate.main, trained[0], "--stream", shards, "--fold", 2)


@pytest.mark.parametrize(("damage", "cause"), [
    (lambda whole: whole[: len(whole) // 2], "is damaged"),
    (lambda whole: whole[:500_000] + bytes([whole[500_000] ^ 1]) + whole[500_001:], "is damaged"),
    (lambda whole: pickle.dumps(print), "not a streamvid checkpoint"),
])  # fmt: skip
def test_a_damaged_checkpoint_is_named(trained, shards, tmp_path, damage, cause):
    (tmp_path / "bad.pt").write_bytes(damage(trained[0].read_bytes()))
    message = fails(evaluate.main, tmp_path / "bad.pt", "--stream", shards)
    assert "bad.pt" in message and cause in message


def test_a_newer_checkpoint_asks_for_an_upgrade(tmp_path):
    torch.save({"version": 3}, tmp_path / "new.pt")
    with pytest.raises(sv.StateError, match=r"format 3.*Upgrade"):
        Checkpoint.load(tmp_path / "new.pt")


def test_a_run_writes_tensorboard_logs(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = EventAccumulator(str(trained[0].with_name("tensorboard"))).Reload().Scalars("val_loss")
    written = [json.loads(line)["val_loss"] for line in trained[0].with_name("metrics.jsonl").read_text().splitlines()]
    assert [event.value for event in logged] == pytest.approx(written) and len(written) == 3


def test_top_5_and_the_gap_of_a_model_that_always_ranks_the_classes_in_order(trained, clips, tmp_path):
    names, files = list("abcdefgh"), sorted(clips.glob("*/*"))
    with sv.ShardWriter(tmp_path / "shards", classes=names) as writer:
        for number, name in enumerate("aaab" + "aefgh"):
            writer.write(files[number], label=name, split="train" if number < 4 else "test")
    recipe = Checkpoint.load(trained[0]).recipe
    model = recipe.model({"class": names}, [])
    for stream in model.backbones.values():
        stream[-1].load_state_dict({"weight": 0 * stream[-1].weight, "bias": -torch.arange(8.0)})
    Checkpoint(recipe, {"class": names}, [], 1, model.state_dict()).save(tmp_path / "fixed.pt")
    report = report_of(tmp_path / "fixed.pt", tmp_path / "shards", "--gap")
    assert [report[name] for name in ("top1", "top5", "train_top1", "gap")] == pytest.approx([0.2, 0.4, 0.75, 0.55])


def shards_of(folder, videos, classes):
    """A test split of (path, class name) pairs."""
    with sv.ShardWriter(folder, classes=classes) as writer:
        for number, (path, name) in enumerate(videos):
            writer.write(path, label=name, split="test", source=f"renamed-{number}.mp4")
    return folder


def files_of(data, clips):
    return [(clips / (source := data.location(n).source), source.split("/")[0]) for n in range(len(data))]


def report_of(checkpoint, shards, *options):
    return json.loads(succeeds(evaluate.main, checkpoint, "--stream", shards, "--json", *ONE_VIEW, *QUICK, *options))


def test_classes_are_matched_by_name(trained, shards, data, clips, tmp_path):
    some = [(path, name.lower()) for path, name in files_of(data.subset("test"), clips) if name != "apple"]
    whole = report_of(trained[0], shards)
    part = report_of(trained[0], shards_of(tmp_path, some, ["cherry", "unused", "berry"]))
    assert part["per_class"] == {name: whole["per_class"][name] for name in ("Berry", "cherry")}
    labels = labels_by_name(sv.Dataset(tmp_path), data.label_classes)["class"]
    assert [data.classes[number].lower() for number in labels] == [name for _, name in some]


def test_overlap_with_the_training_videos_is_reported_and_over_5_percent_refused(
    trained, shards, data, clips, tmp_path
):
    seen, unseen = files_of(data.subset("train"), clips)[:1], files_of(data.subset("test"), clips) * 4
    assert "overlap with the training videos: 0 (0.0%)" in succeeds(
        evaluate.main, trained[0], "--stream", shards, *ONE_VIEW, *QUICK
    )
    assert report_of(trained[0], shards, "--split", "train")["overlap"] == 1
    assert report_of(trained[0], shards_of(tmp_path / "a", seen + unseen[:19], data.classes))["overlap"] == 0.05
    leaky = shards_of(tmp_path / "b", seen + unseen[:18], data.classes)
    message = fails(evaluate.main, trained[0], "--stream", leaky, *QUICK)
    assert "1 of the 19 videos" in message and "renamed-0.mp4" in message and "--allow-overlap" in message
    assert report_of(trained[0], leaky, "--allow-overlap")["overlap_videos"] == 1


def test_training_videos_are_known_after_resizing_and_fine_tuning(trained, data, clips, tmp_path):
    rows = [f"{path.relative_to(clips)},{name}\n" for path, name in files_of(data.subset("train"), clips)]
    for name, own in ("train", rows[:2]), ("test", rows[2:]):
        (tmp_path / f"{name}.csv").write_text("".join(own))
    succeeds(
        shards_tool, "pack", clips, "--annotations", *tmp_path.glob("*.csv"), "--resize", 32, "--out", tmp_path / "s"
    )
    succeeds(
        run.main, "--stream", tmp_path / "s", "--init", trained[0], "--max-steps", 1, "--out", tmp_path / "run", *QUICK
    )
    assert "13 of the 13 videos" in fails(evaluate.main, tmp_path / "run", "--stream", tmp_path / "s", *QUICK)


def test_odd_class_names_are_printed_and_drawn_as_text(trained, data, clips, tmp_path):
    names = dict(zip(data.classes, ["\x1b[31mred", "caf\udce9", "$x^$"], strict=True))
    saved = dataclasses.replace(Checkpoint.load(trained[0]), classes={"class": list(names.values())})
    saved.save(tmp_path / "odd.pt")
    videos = [(path, names[name]) for path, name in files_of(data.subset("test"), clips)]
    stream = ["--stream", shards_of(tmp_path / "s", videos, list(names.values())), "--confusion", tmp_path / "c.png"]
    for main, arguments in (evaluate.main, stream), (predict.main, [videos[0][0]]):
        text = succeeds(main, tmp_path / "odd.pt", *arguments, *ONE_VIEW, *QUICK)
        assert "\\x1b[31mred" in text and "caf\\udce9" in text and "\x1b" not in text
    assert (tmp_path / "c.png").stat().st_size


@pytest.mark.parametrize(("classes", "drawn"), [(7, 7), (10_000, 200)])
def test_the_confusion_matrix_is_scikit_learns_over_the_most_confused_classes(classes, drawn):
    truth = torch.arange(classes).repeat(3)
    guesses = torch.where((truth % 100 < 5) & (torch.arange(len(truth)) < classes), truth ^ 1, truth) % classes
    shown, matrix = metrics.confusion(truth, guesses)
    expected = confusion_matrix(truth, guesses, labels=shown) / 3
    assert len(shown) == drawn and matrix.numpy() == pytest.approx(expected)
    assert classes == 7 or all(number % 100 < 4 for number in shown)
