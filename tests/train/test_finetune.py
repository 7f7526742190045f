import dataclasses
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import streamvid as sv
import train
from tests.support import backbones
from tests.support.commands import fails, succeeds
from train import evaluate, run, synthetic
from train.engine.checkpoint import Checkpoint
from train.models.finetuned import motion_histograms
from train.recipes import presets_of

QUICK = ["--workers", 0, "--device", "cpu"]


@pytest.fixture
def tune(shards, backbone):
    return ["--stream", shards, "--recipe", "finetune", "--backbone", backbone, "--frames", 2, *QUICK]


def test_it_learns_classes_that_differ_by_motion_alone_and_needs_no_other_file(finetuned, motions):
    report = json.loads(succeeds(evaluate.main, finetuned, "--stream", motions / "shards", "--json", *QUICK))
    assert report["videos"] == 28 and report["top1"] >= 0.9


def test_with_no_flow_it_tells_opening_from_closing(backbone, tmp_path):
    rng = np.random.default_rng(0)
    with sv.ShardWriter(tmp_path / "shards", classes=["opening", "closing"]) as writer:
        for number in range(10):
            frames = np.stack([synthetic.texture(rng, 32, 32)] * 4)
            for time, frame in enumerate(frames):
                frame[:, : 8 * time] = 0
            for label, clip in enumerate([frames, frames[::-1]]):  # The same frames, so only their order tells.
                synthetic.encode(path := tmp_path / f"{number}-{label}.mp4", clip)
                writer.write(path, label=label, split="train" if number < 6 else "test")
    stream = ["--stream", tmp_path / "shards", *QUICK]
    options = ["--recipe", "finetune", "--backbone", backbone, "--streams", "rgb", "--epochs", 1]
    succeeds(run.main, *stream, *options, "--out", tmp_path / "run")
    assert json.loads(succeeds(evaluate.main, tmp_path / "run", *stream, "--json"))["top1"] == 1


def test_histograms_part_the_cameras_motion_from_an_objects():
    flow = torch.zeros(1, 1, 2, 48, 48)
    flow[:, :, 0] = 2  # The whole picture goes right, and its bottom left ninth also goes down.
    flow[:, :, 1, 32:, :16] = 3
    found = motion_histograms(flow)[0, 0] / (1 - 0.5**0.5)
    camera, cells = torch.zeros(8), torch.zeros(8, 3, 3)
    camera[0], cells[2, 2, 0] = 2, 3
    torch.testing.assert_close(found, torch.cat([camera, cells.flatten()]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("preset", ["small", "full"])
def test_a_file_of_weights_is_used_and_only_the_full_preset_changes_it(shards, tmp_path, preset):
    given = backbones.write_resnet(tmp_path / "w.safetensors")
    options = ["--backbone", "test_resnet", "--weights", tmp_path / "w.safetensors", "--size", 32, "--frames", 2]
    arguments = ["--stream", shards, "--recipe", "finetune", "--preset", preset, "--batch-size", 4, *options, *QUICK]
    succeeds(run.main, *arguments, "--max-steps", 3, "--out", tmp_path / "run")
    saved = Checkpoint.load(tmp_path / "run")
    for name in "conv1.0.weight", "bn1.running_mean":
        assert torch.equal(saved.weights[f"backbone.network.{name}"], given[name]) == (preset == "small")
    torch.testing.assert_close(
        saved.weights["backbone.network.conv1.0.weight"], given["conv1.0.weight"], atol=1e-3, rtol=0
    )
    assert saved.pretrained_on == "images" and str(tmp_path) not in repr(saved.recipe)


@pytest.mark.parametrize(("preset", "batch", "stop"), [("small", 512, 3), ("small", 512, 5), ("full", 8, 1)])
def test_a_resumed_run_ends_with_the_same_weights(tune, tmp_path, preset, batch, stop):
    tune += ["--preset", preset, "--batch-size", batch, "--epochs", 2, "--balance"]
    succeeds(run.main, *tune, "--out", tmp_path / "whole")
    succeeds(run.main, *tune, "--out", tmp_path / "parts", "--max-steps", stop)
    succeeds(run.main, *tune, "--out", tmp_path / "parts", "--resume")
    weights = [Checkpoint.load(tmp_path / name / "last.pt").weights for name in ("whole", "parts")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_it_goes_on_from_a_checkpoint_to_other_classes_with_no_download(finetuned, shards, tmp_path):
    arguments = ["--stream", shards, "--init", finetuned, "--max-steps", 1, "--out", tmp_path, *QUICK]
    assert "Leave the option out" in fails(run.main, *arguments, "--backbone", "resnet18")
    succeeds(run.main, *arguments)
    assert Checkpoint.load(tmp_path).pretrained_on == "videos"


def test_with_no_network_one_message_says_how_to_supply_the_weights(shards, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    message = fails(run.main, "--stream", shards, "--recipe", "finetune", "--out", tmp_path / "run", *QUICK)
    assert "\n" not in message and "--weights FILE" in message and "huggingface.co/timm/convnext_tiny" in message
    options = ["--recipe", "finetune", "--backbone", "hf-hub:a/b", "--out", tmp_path / "run", *QUICK]
    message = fails(run.main, "--stream", shards, *options)
    assert "into a folder" in message and "--weights" not in message
    assert "Leave --weights out" in fails(run.main, "--stream", shards, "--resume", "--weights", "w.pth", *QUICK)


def test_wrong_backbones_and_weights_are_named(shards, tmp_path):
    weights = backbones.write_resnet(tmp_path / "w.safetensors")
    save_file({key: value for key, value in weights.items() if "layer2" not in key}, tmp_path / "part.safetensors")
    (tmp_path / "text.pth").write_text("no")
    arguments = ["--stream", shards, "--out", tmp_path / "run", *QUICK]
    for options, cause in [
        (["--backbone", "resnet19"], "neither one of timm's models"),
        (["--backbone", tmp_path], "has no config.json"),
        (["--backbone", tmp_path / "w.safetensors"], "--backbone NAME --weights"),
        (["--weights", tmp_path / "none"], "is not a file"),
        (["--backbone", "test_resnet", "--weights", tmp_path / "text.pth"], "could not be loaded from"),
        (["--backbone", "test_resnet", "--weights", tmp_path / "part.safetensors"], "such as layer2"),
        (["--backbone", "test_vit", "--weights", tmp_path / "w.safetensors"], "could not be loaded from"),
        (["--streams", "flow"], "takes --streams rgb or rgb+flow"),
    ]:
        assert cause in fails(run.main, *arguments, "--recipe", "finetune", *options)
    assert "pass --recipe finetune" in fails(run.main, *arguments, "--backbone", "resnet18")


def test_a_loaded_run_predicts_like_its_network_and_its_export(finetuned, motions, tmp_path):
    files = sorted(motions.glob("videos/*/*g01*"))[:3]
    model = train.load(finetuned, device="cpu")
    found = model.predict(files)["class"]
    assert [model.classes["class"][number] for number in found.argmax(1)] == [file.parent.name for file in files]
    torch.export.save(model.export(files[0]), tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    for size in 1, 3:
        batch = next(iter(model.loader(files, batch_size=size)))
        torch.testing.assert_close(program(batch.outputs)["class"].exp(), found[:size])
    floats = {**batch.outputs, "rgb": batch["rgb"] / 255}
    with pytest.raises(sv.InputError, match="as uint8"):
        model.network(floats)
    with pytest.raises(RuntimeError, match="dtype mismatch"):
        program(floats)
    with pytest.raises(sv.StateError, match="does not exist"):
        train.load(tmp_path)


def test_the_chunks_network_exports_with_its_head_called_class(data, tmp_path):
    recipe = dataclasses.replace(presets_of("chunks")["small"], size=40, crop=32)
    model = recipe.model(data.label_classes, [])
    Checkpoint(recipe, data.label_classes, [], 1, model.state_dict()).save(tmp_path / "chunks.pt")
    loaded = train.load(tmp_path / "chunks.pt", device="cpu")
    outputs = next(iter(loaded.loader(data, batch_size=3))).outputs
    torch.testing.assert_close(loaded.export(data).module()(outputs), loaded.network(outputs))
    with pytest.raises(sv.InputError, match="as uint8"):
        loaded.network({"clips": outputs["clips"] / 255})


def test_every_row_is_predicted_once_whatever_its_weight(finetuned, motions):
    model, data = train.load(finetuned, device="cpu"), sv.Dataset(motions / "shards").select([0, 30, 60])
    plain = model.predict(data)["class"]
    for drawn in data.weighted([0, 1, 9], size=2), sv.mix([data.select([0, 1]), data.select([2])], shares=[1, 99]):
        torch.testing.assert_close(model.predict(drawn)["class"], plain)
