"""What the recipes learn, and how soon."""

import collections
import dataclasses
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, cores, race
from tests.support.views import single_view_loaders
from train import synthetic
from train.engine.ranks import Ranks
from train.engine.stepper import Stepper
from train.models.backbone import Backbone
from train.recipes import TestView, presets_of
from train.recipes.finetune import PRESETS as FINETUNE

_FIT_BATCH = 4
_FIT_PASSES = 60


def _fit(name: str, data: sv.Dataset) -> str:
    """Train a paper preset on one augmented draw of 16 clips, until it gets them all right in evaluation mode."""
    paper, cpu = presets_of(name)["paper"], torch.device("cpu")
    recipe = dataclasses.replace(paper, batch_size=_FIT_BATCH, lr=paper.lr * _FIT_BATCH / paper.batch_size)
    rows = np.concatenate([np.flatnonzero(data.labels["class"] == number)[:4] for number in range(4)])
    with recipe.loader(data.select(rows), None, batch_size=16, workers=0, device=cpu) as loader:
        clips = next(iter(loader))
    torch.manual_seed(0)
    model, labels, rng = (
        recipe.model(data.label_classes, []).placed(cpu),
        clips.labels["class"],
        np.random.default_rng(0),
    )

    def batches() -> Iterator[sv.Batch]:
        """Mixed anew each time, or batch norm could tell the clips by their company."""
        for own in rng.permutation(16).reshape(-1, _FIT_BATCH):
            outputs = {key: output[own] for key, output in clips.outputs.items()}
            yield dataclasses.replace(
                clips, outputs=outputs, labels={"class": labels[own]}, valid=clips.valid[own], sources=[""] * len(own)
            )

    stepper, steps, losses, right = (
        Stepper(model, recipe, Ranks(cpu), in_parts=False),
        itertools.count(),
        list[float](),
        0,
    )
    while right < 16 and len(losses) < _FIT_PASSES:
        loss, right, _ = torch.stack([stepper.step(one, next(steps), recipe.lr) for one in batches()]).sum(0).tolist()
        losses.append(loss / 16)
        print(f"{name}, pass {len(losses)}: loss {losses[-1]:.3f}, {right:.0f} right", file=sys.stderr, flush=True)
        if right >= 14:
            with torch.no_grad():
                right = sum(
                    int((model.eval()(b.outputs)["class"].argmax(1) == b.labels["class"]).sum()) for b in batches()
                )
            print(f"  {right} right in evaluation mode", file=sys.stderr, flush=True)
    return f"{right:.0f} of 16 clips right after {len(losses)} passes; loss from {losses[0]:.2f} to {losses[-1]:.2f}"


def paper_fits(inputs: Inputs) -> Iterator[Row]:
    data = sv.Dataset(inputs.shards(inputs.action_folder), "train")
    for name in "chunks", "tcdc":
        yield Row(f"The paper preset of {name}, at full size", note=_fit(name, data))


def _command(module: str, *arguments: object) -> str:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _finetuned(shards: Path, seed: int) -> tuple[float, float, float]:
    """Top-1 on the test split, and the seconds on the clock and of the processors for training and testing."""
    out, before = shards.with_name(f"{shards.name}-finetune-{seed}"), os.times()
    _command("train.run", "--stream", shards, "--recipe", "finetune", "--seed", seed, "--out", out, "--device", "cpu")
    report = json.loads(_command("train.evaluate", out, "--stream", shards, "--json", "--device", "cpu"))
    after = os.times()
    return report["top1"], after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


def timeline_errors(run: Path, files: Sequence[Path], joined: Path) -> str:
    """Join clips, and say how far from each join the timeline changes."""
    clips = [sv.Video(file).read(slice(0, 150), size=(240, 320)).permute(0, 2, 3, 1).contiguous() for file in files]
    synthetic.encode(joined, torch.cat(clips).numpy(), fps=25)
    (result,) = json.loads(_command("train.predict", run, joined, "--window", 2, "--hop", 1, "--json"))
    changes, names = (
        np.array([one["end"] for one in result["segments"][:-1]]),
        [one["name"] for one in result["segments"]],
    )
    joins = np.cumsum([len(clip) for clip in clips[:-1]]) / 25
    error = np.abs(joins[:, None] - changes).min(1, initial=np.inf).max()
    right = sum(name == file.parent.name for name, file in zip(names, files, strict=False))
    return (
        f"{len(changes)} changes for {len(joins)} joins, at most {error:.1f} s from them; {right} segments named right"
    )


def finetune(inputs: Inputs) -> Iterator[Row]:
    Backbone.pretrained(FINETUNE["small"].backbone)  # The download is not timed.
    synthetic.write_action_clips(motions := inputs.scratch / "motions")
    for name, folder, seeds in ("the action clips", inputs.action_folder, 3), ("generated motions", motions, 1):
        top1, clock, processor = zip(*(_finetuned(inputs.shards(folder), seed) for seed in range(seeds)), strict=True)
        note = (
            f"top-1 {statistics.mean(top1):.1%} ({', '.join(f'{one:.1%}' for one in top1)}); training and testing "
            f"take {statistics.median(clock):.0f} s, and {statistics.median(processor):.0f} s of processor time"
        )
        yield Row(f"`finetune` with defaults, on {name}", note=note)
    shards = inputs.shards(inputs.action_folder)
    run, files = shards.with_name(f"{shards.name}-finetune-0"), sorted(inputs.action_folder.glob("*/*_g01_*"))
    note = timeline_errors(run, files, inputs.scratch / "joined.mp4")
    yield Row("Its timeline of one test clip of each class, with windows of 2 s and a hop of 1 s", note=note)


def evaluation_views(inputs: Inputs) -> Iterator[Row]:
    """Videos per second, as `train.evaluate` prepares 2 x 5 views for the model."""
    data = sv.Dataset(inputs.shards(inputs.action_folder), "test").select(slice(0, None, 8))
    small, paper = (presets_of("tcdc")[name] for name in ("small", "paper"))
    recipes = {
        "tcdc small": small,
        "tcdc paper": paper,
        "tcdc paper, RGB": dataclasses.replace(paper, streams="rgb"),  # type: ignore[call-arg]
        "chunks small": presets_of("chunks")["small"],
    }

    def drain(loaders: Sequence[sv.Loader]) -> None:
        collections.deque(itertools.chain.from_iterable(loaders), 0)

    for name, recipe in recipes.items():
        ways = {
            "ours": [recipe.loader(data, TestView(2, 5), workers=0, device="cpu")],
            "a loader for each view": single_view_loaders(recipe, data, 2, batch_size=8),
        }
        with cores(1):
            rates = race({way: (len(data), functools.partial(drain, loaders)) for way, loaders in ways.items()}, 3)
        yield Row(f"Ten test views, {name}", rates["ours"], peer := "a loader for each view", rates[peer], 4)
