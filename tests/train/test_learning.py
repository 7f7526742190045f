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


def begun(recipe, data, size):
    """A stepper and a batch."""
    torch.manual_seed(0)
    recipe, model = dataclasses.replace(recipe, batch_size=size).begin(data.label_classes, [], None)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    batch = next(iter(recipe.loader(data, None, batch_size=size, workers=0, device=CPU)))
    return Stepper(model.placed(CPU), recipe, Ranks(CPU)), batch


def right(model, batch):
    """The log-probabilities of the right answers. In training mode, since batch norm has no statistics yet."""
    return model.train()(batch.outputs)["class"][range(len(batch)), batch.labels["class"]]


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
    stepper, batch = begun(recipe, data, 4)
    assert right(stepper.model, batch).exp().min() < 0.4
    for step in range(12):
        stepper.step(batch, step, rate)
    assert right(stepper.model, batch).exp().min() > 0.6


@pytest.mark.parametrize(("backbone", "streams"), [
    ("c3d", "rgb"), ("tcdc", "rgb+flow"), ("tcdc", "rank+flow"),
    ("resnet50", "flow"), ("resnet101", "rgb"), ("slowfast", "flow"),
])  # fmt: skip
def test_every_backbone_and_stream_steps_toward_the_right_answers(data, backbone, streams):
    changes = {"backbone": backbone, "streams": streams, "frames": 12, "crop": 32, "optimizer": "sgd"}
    stepper, batch = begun(dataclasses.replace(presets_of("tcdc")["small"], weight_decay=0, **changes), data, 2)
    weights = list(stepper.model.parameters())
    uphill = torch.autograd.grad(right(stepper.model, batch).mean(), weights)
    expected = [weight.detach() + slope for weight, slope in zip(weights, uphill, strict=True)]
    stepper.step(batch, 0, 1.0)
    assert uphill[0].any() and all(map(torch.allclose, weights, expected))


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
