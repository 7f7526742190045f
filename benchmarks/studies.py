"""Accuracy: the papers' tables in small, and what our departures cost."""

import contextlib
import dataclasses
import functools
import io
import json
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor
from torch.nn import functional as F

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, race
from streamvid import ops
from streamvid import transforms as T
from streamvid.machine import usable_cores
from tests.support import oracles
from train import evaluate, run, synthetic
from train.models.tcdc import TCDConv
from train.recipes import presets_of


def _train_and_test(shards: Path, options: Sequence[object]) -> dict[str, Any]:
    """The report on the test split of the checkpoint that validation chose."""
    torch.set_num_threads(1)
    out = shards.with_name("run" + "".join(map(str, options)))
    common = ["--stream", str(shards), "--workers", "0"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        run.main([*common, "--preset", "small", "--out", str(out), *map(str, options)])
    with contextlib.redirect_stdout(printed := io.StringIO()):
        evaluate.main([str(out / "best.pt"), *common, "--json"])
    return json.loads(printed.getvalue())


def _reports(shards: Path, runs: Sequence[Sequence[object]]) -> Iterator[dict[str, Any]]:
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        yield from pool.map(functools.partial(_train_and_test, shards), runs)


def streams_table(inputs: Inputs) -> Iterator[Row]:
    runs = [("two-stream", 0.7), ("rank+flow", 0.7), ("rgb+flow", 0.7), ("flow", 0.7), ("flow", 0), ("rgb", 0.7)]
    shards = inputs.shards(inputs.action_folder, "--resize", 96)
    for (streams, theta), report in zip(
        runs, _reports(shards, [["--streams", s, "--theta", t] for s, t in runs]), strict=True
    ):
        low, high = binomtest(round(report["top1"] * report["videos"]), report["videos"]).proportion_ci(method="wilson")
        yield Row(
            f"TCDC {streams}, theta {theta}",
            note=f"top-1 {report['top1']:.0%} of {report['videos']} clips (95% interval {low:.0%} to {high:.0%})",
        )


def chunks_table(inputs: Inputs) -> Iterator[Row]:
    folder, splits = inputs.scratch / "table-kitchen", {"train": 160, "validation": 24, "test": 96}
    synthetic.write_kitchen(folder, splits)
    (folder / "EPIC_100_test.csv").rename(folder / "EPIC_100_test_timestamps.csv")
    shards = inputs.shards(folder, "--resize", 80)
    runs = [[*model, "--epochs", 12, "--seed", seed] for model in (["--baseline"], []) for seed in range(3)]
    reports = list(_reports(shards, runs))
    for name, seeds in ("Baseline", reports[:3]), ("Chunks", reports[3:]):
        scores = {head: [100 * report[head]["top1"] for report in seeds] for head in ("action", "verb", "noun")}
        note = "; ".join(
            f"{head} {statistics.mean(s):.0f}% ({', '.join(f'{one:.0f}' for one in s)})" for head, s in scores.items()
        )
        yield Row(f"{name} on generated head-camera actions, top-1, three seeds", note=note)


def bursts(inputs: Inputs) -> Iterator[Row]:
    data = sv.Dataset.of_files(inputs.head_camera_files)

    def chunk_of_each_frame(sampler: sv.Sampler, frames: list[int]) -> list[Tensor]:
        loader = sv.Loader(data, sampler, size=256, outputs={"ego": T.EgoChunks()}, workers=0, device="cpu")
        return [
            (torch.arange(count)[:, None] >= batch["ego.starts"][0, 1:]).sum(1)
            for batch, count in zip(loader, frames, strict=True)
        ]

    frames = [
        batch.frame_indices.shape[1] for batch in sv.Loader(data, sv.EveryFrame(), size=16, workers=0, device="cpu")
    ]
    every = chunk_of_each_frame(sv.EveryFrame(), frames)
    ways = {f"`Bursts({count}, 6)`": chunk_of_each_frame(sv.Bursts(count, 6), frames) for count in (8, 16)}
    for name, chunks in (ways | {"Equal quarters": [torch.arange(count) * 4 // count for count in frames]}).items():
        same = [(a == b).float().mean().item() for a, b in zip(chunks, every, strict=True)]
        yield Row(
            f"{name} against every-frame chunks",
            note=f"{np.mean(same):.0%} of frames in the same chunk (worst clip {min(same):.0%})",
        )


def features(inputs: Inputs) -> Iterator[Row]:
    sets, graf = [inputs.head_camera_frames(gap) for gap in (1, 8)], inputs.real("graf")
    for name in "blobs", "d2net", "sift", "orb":
        residuals = []
        for clips in sets:
            found = ops.homographies_between(clips, [(t, 0) for t in range(1, 7)], features=name).matrices
            residuals.append(oracles.mean_residual(clips, found))
        note = "residual {:.2f} near, {:.2f} far".format(*residuals)
        if graf:
            views = torch.stack(
                [torch.from_numpy(cv2.imread(str(graf / f"img{n}.png"))).flip(2).permute(2, 0, 1) for n in range(1, 5)]
            )
            matrices, ok, _ = ops.homographies_between(views[None], [(0, 1), (0, 2), (0, 3)], features=name)
            errors = [
                oracles.corner_error(matrices[0, n], np.loadtxt(graf / f"H1to{n + 2}p"), (640, 800)) for n in range(3)
            ]
            note += "; graf corner error " + ", ".join(
                f"{e:.1f}" if fine else "no fit" for e, fine in zip(errors, ok[0], strict=True)
            )
        yield Row(f"Features `{name}` with our RANSAC", note=note)


def operator(inputs: Inputs) -> Iterator[Row]:
    def two_convolutions(layer: TCDConv, clips: Tensor) -> Tensor:
        adjacent = layer.weight[:, :, ::2].sum((2, 3, 4), keepdim=True)
        return F.conv3d(clips, layer.weight, padding=1) - layer.theta * F.conv3d(clips, adjacent)

    def stepper(theta: float, literal: bool = False) -> Any:
        recipe = dataclasses.replace(presets_of("tcdc")["paper"], streams="flow", theta=theta)  # type: ignore[call-arg]
        model = recipe.model({"class": [""] * 101}, []).placed(torch.device("cpu"))
        for layer in model.modules() if literal else ():
            if isinstance(layer, TCDConv):
                layer.forward = functools.partial(two_convolutions, layer)  # type: ignore[method-assign]
        optimizer, clips = recipe.make_optimizer(model.parameter_groups()), torch.randn(8, 16, 2, 112, 112)

        def step() -> None:
            optimizer.zero_grad()
            (-model({"flow": clips})["class"][:, 0].mean() / 1e3).backward()
            optimizer.step()

        return 8, step

    rates = race({"folded": stepper(0.7), "plain C3D": stepper(0), "two convolutions": stepper(0.7, True)}, 3)
    for peer, target in ("plain C3D", 1 / 1.05), ("two convolutions", None):
        yield Row("Training clips, folded TCDC at full size, batch 8", rates["folded"], peer, rates[peer], target)
