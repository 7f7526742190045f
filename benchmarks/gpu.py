"""The CUDA targets. With `device` the CPU, the same code runs at a tiny size."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

import streamvid as sv
from benchmarks import eager_flow, oracles
from benchmarks.inputs import Inputs
from benchmarks.measure import Rate, Row, race, seconds
from streamvid import ops
from train.ranks import Ranks
from train.recipes import PRESETS
from train.stepper import Stepper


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


def _kornia_homographies(source: Tensor, target: Tensor) -> None:
    import kornia

    sift, ransac = kornia.feature.SIFTFeature(1000, device=source.device), kornia.geometry.RANSAC("homography")
    for pair in zip(source, target, strict=True):
        (a, _, a_descriptors), (b, _, b_descriptors) = (sift(frame[None].float().mean(1, True) / 255) for frame in pair)
        _, matches = kornia.feature.match_mnn(a_descriptors[0], b_descriptors[0])
        ransac(a[0, matches[:, 0], :, 2], b[0, matches[:, 1], :, 2])


def kernels(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    count = 512 if device.type == "cuda" else 2
    clips = _repeated(inputs.action_frames(16, 7), count, device)
    first, second = clips[:, 0].contiguous(), clips[:, 1].contiguous()
    flow = functools.partial(ops.tvl1, first, second)
    rates = race({"ours": (count, flow), "eager": (count, lambda: eager_flow.tvl1(first, second))})
    difference = oracles.endpoint_error(flow()[:16].cpu(), ops.tvl1(first[:16].cpu(), second[:16].cpu()))
    note = f"target 100,000/s; {difference:.4f} px from the CPU (target 0.01); {_stages(flow, device)}"
    yield Row("TV-L1, pairs at 112x112", rates["ours"], "the same schedule in eager torch", rates["eager"], 10, note)

    source, target = (_repeated(inputs.head_camera_frames(1)[:, t], count, device) for t in (1, 0))
    fit = functools.partial(ops.estimate_homographies, source, target)
    rates = race({"ours": (count, fit), "kornia": (2, lambda: _kornia_homographies(source[:2], target[:2]))}, 3)
    yield Row(
        "Homographies, frames at 456x256",
        rates["ours"],
        "Kornia SIFT and RANSAC",
        rates["kornia"],
        20,
        f"target 20,000/s; {_stages(fit, device)}",
    )

    windows, matrices, copy = torch.arange(7 * count, device=device).view(-1, 7), fit()[0], torch.empty_like(source)
    work = {
        "Rank pooling": (clips.numel() * 8 // 7, lambda: ops.dynamic_images(clips.flatten(0, 1), windows)),
        "Warp": (2 * source.numel(), lambda: ops.warp(source, matrices)),
    }
    rates = race({**work, "copy": (2 * source.numel(), lambda: copy.copy_(source))})
    for name, (_, call) in work.items():
        yield Row(f"{name}, bytes read and written", rates[name], "a copy", rates["copy"], 0.5, _stages(call, device))


def training(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    on_gpu = device.type == "cuda"
    recipe, steps = PRESETS["tcdc"]["paper" if on_gpu else "small"], 40 if on_gpu else 2
    folder = inputs.repeated(inputs.action_folder, 8 if on_gpu else 1)  # Epochs that keep every worker busy.
    torch.backends.cudnn.benchmark = True
    for name, options, target in ("`--resize 128`", ("--resize", 128), 0.85), ("original bytes", (), None):
        data = sv.Dataset(inputs.shards(folder, *options))
        model = recipe.model(data.label_classes, []).placed(device)
        stepper = Stepper(model, dataclasses.replace(recipe, lr=0.0), Ranks(device))

        def train(batches: Iterable[sv.Batch], stepper: Stepper = stepper) -> None:
            for number, batch in enumerate(itertools.islice(batches, steps)):
                stepper.step(batch, number, 0.0)

        with recipe.loader(data, None, batch_size=recipe.batch_size, drop_last=True, device=device) as loader:
            live = (batch for _ in itertools.count() for batch in loader)
            replayed = itertools.repeat(next(live))
            rates: dict[str, Rate] = race(
                {
                    "live": (steps, functools.partial(train, live)),
                    "replay": (steps, functools.partial(train, replayed)),
                },
                3,
            )
            yield Row(f"TCDC training steps, {name}", rates["live"], "replayed batches", rates["replay"], target)
            if on_gpu and target:
                peaks = []
                for _ in range(3):
                    torch.cuda.reset_peak_memory_stats(device)
                    held = torch.cuda.memory_allocated(device)
                    sum(map(len, itertools.islice(live, 10)))
                    peaks.append(f"{(torch.cuda.max_memory_allocated(device) - held) / 1e9:.2f}")
                yield Row(
                    "Transform memory at batch 32",
                    note=f"peaks of {', '.join(peaks)} GB over three runs (target: under 2)",
                )
