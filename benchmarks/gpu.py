"""The CUDA targets. With `device` the CPU, the same code runs at a tiny size."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Row, race, seconds
from streamvid import ops
from tests.support import eager_flow, oracles
from train.engine.ranks import Ranks
from train.engine.stepper import Stepper
from train.recipes import Recipe, presets_of

Contender = tuple[int, Callable[[], object]]


def _repeated(items: Tensor, count: int, device: torch.device) -> Tensor:
    return items[torch.arange(count) % len(items)].to(device)


def _stages(work: Any, device: torch.device) -> str:
    """The kernels that take most of a call's time."""
    with torch.profiler.profile() as profile:
        seconds(work)
    spent = {
        e.key[:28]: e.self_device_time_total if device.type == "cuda" else e.self_cpu_time_total
        for e in profile.key_averages()
        if e.device_type.name == device.type.upper()
    }
    return ", ".join(
        f"{name} {spent[name] / 1e3:.2f} ms" for name in sorted(spent, key=spent.__getitem__, reverse=True)[:6]
    )


def _rows(
    work: str, ours: Contender, peers: dict[str, Contender], goal: float, device: torch.device, note: str = ""
) -> Iterator[Row]:
    """Our rate beside its goal on an H100, and a row for each peer that works here."""
    working = {}
    for name, contender in peers.items():
        try:
            seconds(contender[1])
            working[name] = contender
        except (ImportError, RuntimeError, OSError) as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
    rates = race({"ours": ours, **working}, 3)
    notes = f"goal on an H100: {goal:,.0f}/s", note, _stages(ours[1], device)
    yield Row(work, rates["ours"], note="; ".join(filter(None, notes)))
    for name in working:
        yield Row(work, rates["ours"], name, rates[name])


def _kornia_homographies(source: Tensor, target: Tensor) -> None:
    import kornia

    sift, ransac = kornia.feature.SIFTFeature(1000, device=source.device), kornia.geometry.RANSAC("homography")
    for pair in zip(source, target, strict=True):
        (a, _, a_descriptors), (b, _, b_descriptors) = (sift(frame[None].float().mean(1, True) / 255) for frame in pair)
        _, matches = kornia.feature.match_mnn(a_descriptors[0], b_descriptors[0])
        ransac(a[0, matches[:, 0], :, 2], b[0, matches[:, 1], :, 2])


def _kornia_warps(frames: Tensor, matrices: Tensor) -> None:
    from kornia.geometry import warp_perspective

    warp_perspective(frames.float(), matrices, (224, 224)).round().byte()


def kernels(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    call, count = functools.partial, 512 if device.type == "cuda" else 2
    clips = _repeated(inputs.action_frames(16, 7), count, device)
    first, second = clips[:, 0].contiguous(), clips[:, 1].contiguous()
    flow, eager = call(ops.tvl1, first, second), call(eager_flow.tvl1, first, second)
    difference = oracles.endpoint_error(flow()[:16].cpu(), ops.tvl1(first[:16].cpu(), second[:16].cpu()))
    peers: dict[str, Contender] = {"the same schedule in eager torch": (count, eager)}
    note = f"{difference:.4f} px from the CPU"
    yield from _rows("TV-L1, pairs at 112x112", (count, flow), peers, 150_000, device, note)

    heads = inputs.head_camera_frames(1)
    source, target = (_repeated(heads[:, t], count, device) for t in (1, 0))
    fit = call(ops.estimate_homographies, source, target)
    peers = {"Kornia SIFT and RANSAC": (1, call(_kornia_homographies, source[:1], target[:1]))}
    yield from _rows("Homographies, pairs at 456x256", (count, fit), peers, 50_000, device)

    # As in one batch of each paper preset.
    pool = call(ops.dynamic_images, clips.flatten(0, 1), torch.arange(7 * count, device=device).view(-1, 7))
    yield from _rows(f"Rank pooling, batches of {count} windows of 7 frames at 112x112", (1, pool), {}, 1000, device)
    frames, matrices = (_repeated(items, count * 3 // 2, device) for items in (source, fit()[0]))
    warp = call(ops.warp, frames, matrices, size=(224, 224))
    peers = {"Kornia": (1, call(_kornia_warps, frames, matrices))}
    yield from _rows(f"Warps, batches of {len(frames)} frames to 224x224", (1, warp), peers, 1000, device)


def head_camera_actions(inputs: Inputs) -> Path:
    """A folder with a list that cuts 16 overlapping actions from each head-camera clip. Their class is the clip."""
    (folder := inputs.scratch / "head-camera-actions").mkdir()
    rows = ["path,label,split,start,end"]
    for number, path in enumerate(inputs.head_camera_files):
        (folder / f"{number}.mp4").symlink_to(path.resolve())
        rows += [f"{number}.mp4,clip{number},train,{step / 20},{step / 20 + 1}" for step in range(16)]
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def _training(work: str, recipe: Recipe, shards: Path, device: torch.device, target: float | None) -> Iterator[Row]:
    data, steps = sv.Dataset(shards, "train"), 40 if device.type == "cuda" else 1
    stepper = Stepper(recipe.model(data.label_classes, []).placed(device), recipe, Ranks(device))

    def train(batches: Iterable[sv.Batch]) -> None:
        for number, batch in enumerate(itertools.islice(batches, steps)):
            stepper.step(batch, number, 0.0)

    with recipe.loader(data, None, batch_size=recipe.batch_size, drop_last=True, device=device) as loader:
        live = (batch for _ in itertools.count() for batch in loader)
        replay = functools.partial(train, itertools.repeat(next(live)))
        replayed = race({"": (steps, replay)}, 3)[""]
        # Not in turns: the workers would fill their queues during each replay, and hide their own limit.
        rate = race({"": (steps, functools.partial(train, live))}, 3)[""]
        note = f"{torch.cuda.memory_reserved(device) / 1e9:.1f} GB reserved" if device.type == "cuda" else ""
        yield Row(f"Training steps, {work}", rate, "replayed batches", replayed, target, note)


def training(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    presets = {name: presets_of(name)["paper" if device.type == "cuda" else "small"] for name in ("tcdc", "chunks")}
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    else:
        presets = {name: dataclasses.replace(recipe, batch_size=2) for name, recipe in presets.items()}
    actions, heads = inputs.action_folder, head_camera_actions(inputs)
    yield from _training("tcdc, `--resize 128`", presets["tcdc"], inputs.shards(actions, "--resize", 128), device, 0.9)
    yield from _training(
        "chunks, `--resize 256`", presets["chunks"], inputs.shards(heads, "--resize", 256), device, 0.9
    )
    yield from _training("tcdc, original bytes", presets["tcdc"], inputs.shards(actions), device, None)
