"""What the recipes learn, and how soon."""

import dataclasses
import sys
from collections.abc import Iterator

import torch

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Row
from train.engine.ranks import Ranks
from train.engine.stepper import Stepper
from train.recipes import presets_of

_FIT_BATCH = 4
_FIT_PASSES = 60


def _fit(name: str, data: sv.Dataset) -> str:
    """Train a paper preset on one augmented draw of 16 clips, until it gets them all right in evaluation mode."""
    paper, cpu = presets_of(name)["paper"], torch.device("cpu")
    recipe = dataclasses.replace(paper, batch_size=_FIT_BATCH, lr=paper.lr * _FIT_BATCH / paper.batch_size)
    with recipe.loader(data, None, batch_size=_FIT_BATCH, workers=0, device=cpu) as loader:
        batches = [batch for batch, _ in zip(loader, range(16 // _FIT_BATCH), strict=False)]
    classes = len({label for batch in batches for label in batch.labels["class"].tolist()})
    torch.manual_seed(0)
    model = recipe.model(data.label_classes, []).placed(cpu)
    stepper, losses, right = Stepper(model, recipe, Ranks(cpu)), [], 0
    while right < 16 and len(losses) < _FIT_PASSES:
        steps = enumerate(batches, len(losses) * len(batches))
        loss, right, _ = torch.stack([stepper.step(batch, step, recipe.lr) for step, batch in steps]).sum(0).tolist()
        losses.append(loss / 16)
        print(f"{name}, pass {len(losses)}: loss {losses[-1]:.3f}, {right:.0f} right", file=sys.stderr, flush=True)
        if right == 16:
            with torch.no_grad():
                right = sum(
                    int((model.eval()(b.outputs)["class"].argmax(1) == b.labels["class"]).sum()) for b in batches
                )
    return (
        f"{right:.0f} of 16 clips of {classes} classes right after {len(losses)} passes; "
        f"loss from {losses[0]:.2f} to {losses[-1]:.2f}"
    )


def paper_fits(inputs: Inputs) -> Iterator[Row]:
    data = sv.Dataset(inputs.shards(inputs.action_folder), "train")
    for name in "chunks", "tcdc":
        yield Row(f"The paper preset of {name}, at full size", note=_fit(name, data))
