"""Steps must make the right answers likelier. Nothing here reads the loss, so that a wrong one cannot pass."""

import dataclasses

import numpy as np
import pytest
import torch

from train.engine.choice import keeps_latest
from train.engine.ranks import Ranks
from train.engine.stepper import Stepper
from train.recipes import presets_of

CPU = torch.device("cpu")


def trained(recipe, data, size, steps, rate):
    """A batch's log-probabilities of its right answers, before and after steps on it."""
    torch.manual_seed(0)
    recipe, model = dataclasses.replace(recipe, batch_size=size).begin(data.label_classes, [], None)
    batch = next(iter(recipe.loader(data, None, batch_size=size, workers=0, device=CPU)))
    stepper = Stepper(model.placed(CPU), recipe, Ranks(CPU))

    @torch.no_grad()
    def right():
        torch.manual_seed(0)
        for module in model.train().modules():  # Batch norm has no statistics yet, and dropout would be noise.
            if isinstance(module, torch.nn.Dropout):
                module.p = 0
        return model(batch.outputs)["class"][range(size), batch.labels["class"]]

    before = right()
    for step in range(steps):
        stepper.step(batch, step, rate)
    return before, right()


@pytest.mark.parametrize(("name", "preset", "rate", "changes"), [
    ("tcdc", "small", 1e-3, {"frames": 2, "crop": 32}),
    ("chunks", "small", 1e-3, {"size": 40, "crop": 32, "length": 2}),
    ("finetune", "small", 0.1, {"frames": 2}),
    ("finetune", "full", 0.03, {"frames": 2}),
])  # fmt: skip
def test_each_recipe_fits_a_batch(data, backbone, name, preset, rate, changes):
    recipe = dataclasses.replace(presets_of(name)[preset], **changes)
    if name == "finetune":
        recipe = dataclasses.replace(recipe, backbone=str(backbone))
    before, after = trained(recipe, data, 4, 12, rate)
    assert before.exp().min() < 0.4 and after.exp().min() > 0.6


@pytest.mark.parametrize(("backbone", "streams"), [
    ("c3d", "rgb"), ("tcdc", "rgb+flow"), ("tcdc", "rank+flow"),
    ("resnet50", "flow"), ("resnet101", "rgb"), ("slowfast", "flow"),
])  # fmt: skip
def test_every_backbone_and_stream_learns_from_a_batch(data, backbone, streams):
    changes = {"backbone": backbone, "streams": streams, "frames": 12, "crop": 32, "optimizer": "sgd"}
    before, after = trained(
        dataclasses.replace(presets_of("tcdc")["small"], **changes), data, 2, 1, 1e-8 if "resnet" in backbone else 1e-6
    )
    assert after.sum() > before.sum()


def chosen_epoch(accuracies, videos):
    return max(epoch for epoch in range(len(accuracies)) if keeps_latest(accuracies[: epoch + 1], videos))


def test_few_validation_videos_seldom_choose_a_worse_epoch_and_many_catch_overfitting():
    rng, rising = np.random.default_rng(0), np.linspace(0.5, 0.75, 60)
    runs = [(rng.random(18) < rising[:, None] + rng.normal(0, 0.08, (60, 1))).mean(1).tolist() for _ in range(50)]
    ours, highest = (
        np.mean([rising[choose(run)] for run in runs]) for choose in (lambda r: chosen_epoch(r, 18), np.argmax)
    )
    assert ours > 0.745 and highest < 0.72
    overfitting = np.interp(range(60), [0, 20, 59], [0.5, 0.75, 0.6])
    assert overfitting[chosen_epoch(overfitting.tolist(), 5000)] > 0.73
