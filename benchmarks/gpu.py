"""The rates on a GPU. With `device` the CPU, the same code runs at a tiny size."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

import streamvid as sv
from benchmarks.inputs import Inputs
from benchmarks.measure import Rate, Row, race, seconds
from streamvid import ops
from streamvid import transforms as T
from streamvid.outputs.context import Context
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
    longest = sorted(spent, key=spent.__getitem__, reverse=True)[:3]
    return ", ".join(f"{name} {spent[name] / 1e3:.2f} ms" for name in longest if spent[name] >= 5)  # Microseconds.


def _rows(
    work: str, ours: Contender, peers: dict[str, Contender], device: torch.device, note: str = ""
) -> Iterator[Row]:
    """A row for each peer that works here, or else one with our rate alone."""
    working = {}
    for name, contender in peers.items():
        try:
            seconds(contender[1])
            working[name] = contender
        except (ImportError, RuntimeError, OSError) as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
    rates, note = race({"ours": ours, **working}, 3), "; ".join(filter(None, [note, _stages(ours[1], device)]))
    for name in working or [""]:
        yield Row(work, rates["ours"], name, rates.get(name), note=note)
        note = ""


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


def _each(transform: Callable[[Tensor], Tensor], clips: Tensor) -> None:
    torch.manual_seed(0)
    for clip in clips:
        transform(clip)


def kernels(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    call, count = functools.partial, 512 if device.type == "cuda" else 2
    clips = _repeated(inputs.action_frames(16, 7), count, device)
    first, second = clips[:, 0].contiguous(), clips[:, 1].contiguous()
    flow, eager = call(ops.tvl1, first, second), call(eager_flow.tvl1, first, second)
    difference = oracles.endpoint_error(flow()[:16].cpu(), ops.tvl1(first[:16].cpu(), second[:16].cpu()))
    peers: dict[str, Contender] = {"the same schedule in eager torch": (count, eager)}
    note = f"{difference:.4f} px from the CPU"
    yield from _rows("TV-L1, pairs at 112x112", (count, flow), peers, device, note)

    heads = inputs.head_camera_frames(1)
    source, target = (_repeated(heads[:, t], count, device) for t in (1, 0))
    fit = call(ops.estimate_homographies, source, target)
    peers = {"Kornia SIFT and RANSAC": (1, call(_kornia_homographies, source[:1], target[:1]))}
    yield from _rows("Homographies, pairs at 456x256", (count, fit), peers, device)

    # As in one batch of each paper preset.
    pool = call(ops.dynamic_images, clips.flatten(0, 1), torch.arange(7 * count, device=device).view(-1, 7))
    yield from _rows(f"Rank pooling, batches of {count} windows of 7 frames at 112x112", (1, pool), {}, device)
    frames, matrices = (_repeated(items, count * 3 // 2, device) for items in (source, fit()[0]))
    warp = call(ops.warp, frames, matrices, size=(224, 224))
    peers = {"Kornia": (1, call(_kornia_warps, frames, matrices))}
    yield from _rows(f"Warps, batches of {len(frames)} frames to 224x224", (1, warp), peers, device)

    views = _repeated(heads[:, :1, :, :224, :224].expand(-1, 16, -1, -1, -1), count // 16 or 1, device)
    context, amounts = Context(0, 0, tuple(range(len(views))), True, device), (0.4, 0.4, 0.4, 0.1)
    augmentations: dict[str, Any] = {
        "RandAugment(4, 7)": (T.RandAugment(4, 7), v2.RandAugment(4, 7)),
        "ColorJitter": (T.ColorJitter(*amounts), v2.ColorJitter(*amounts)),
    }
    for name, (ours, theirs) in augmentations.items():
        peers = {"torchvision v2": (len(views), call(_each, theirs, views))}
        yield from _rows(f"{name}, clips of 16 at 224x224", (len(views), call(ours, views, context)), peers, device)


def head_camera_actions(inputs: Inputs) -> Path:
    """A folder with a list that cuts 16 overlapping actions from each head-camera clip. Their class is the clip."""
    if (folder := inputs.scratch / "head-camera-actions").exists():
        return folder
    folder.mkdir()
    rows = ["path,label,split,start,end"]
    for number, path in enumerate(inputs.head_camera_files):
        (folder / f"{number}.mp4").symlink_to(path.resolve())
        rows += [f"{number}.mp4,clip{number},train,{step / 20},{step / 20 + 1}" for step in range(16)]
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def _long_epochs(shards: Path) -> sv.Dataset:
    """The few clips drawn again and again, as if there were as many as in a real training set."""
    data = sv.Dataset(shards, "train")
    return data.weighted(np.ones(len(data)), size=10_000)


def _steady_rate(loader: sv.Loader, steps: int, step: Callable[[sv.Batch], object] = len) -> Rate:
    """Clips per second, once the workers run. Never in turns with a peer, which would let them fill their queues."""
    with loader:
        batches = (batch for _ in itertools.count() for batch in loader)
        return _rate_of(batches, steps, step)


def _rate_of(batches: Iterator[sv.Batch], steps: int, step: Callable[[sv.Batch], object]) -> Rate:
    def work() -> None:
        for batch in itertools.islice(batches, steps):
            step(batch)

    return race({"": (steps * len(next(batches)), work)}, 3)[""]


def loading(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    """RGB clips with no model behind them."""
    on_gpu = device.type == "cuda"
    actions, heads = inputs.action_folder, head_camera_actions(inputs)
    for work, shards, size, crop in [
        ("UCF101, `--resize 128`, 112x112", inputs.shards(actions, "--resize", 128), 128, 112),
        ("head camera, `--resize 256`, 224x224", inputs.shards(heads, "--resize", 256), 256, 224),
    ]:
        options: dict[str, Any] = {"size": size, "transforms": [T.RandomCrop(crop)], "batch_size": 32 if on_gpu else 2}
        loader = sv.Loader(_long_epochs(shards), sv.Clip(16), shuffle=True, device=device, **options)
        yield Row(f"Clips of 16 onto the GPU: {work}", _steady_rate(loader, 64 if on_gpu else 1))


def _training(work: str, recipe: Recipe, shards: Path, device: torch.device) -> Row:
    data, steps = _long_epochs(shards), 16 if device.type == "cuda" else 1
    stepper = Stepper(recipe.model(data.label_classes, []).placed(device), recipe, Ranks(device))
    step = functools.partial(stepper.step, number=0, rate=0.0)
    loader = functools.partial(recipe.loader, data, None, batch_size=recipe.batch_size, drop_last=True, device=device)
    replayed = _rate_of(itertools.repeat(next(iter(loader(workers=0)))), steps, step)
    live, alone = _steady_rate(loader(), steps, step), _steady_rate(loader(), steps)
    return Row(
        f"Training {work}, clips",
        live,
        "replayed batches",
        replayed,
        note=f"The loader alone: {alone.per_second:,.0f}/s",
    )


def training(inputs: Inputs, device: torch.device) -> Iterator[Row]:
    presets = {name: presets_of(name)["paper" if device.type == "cuda" else "small"] for name in ("tcdc", "chunks")}
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    else:
        presets = {name: dataclasses.replace(recipe, batch_size=2) for name, recipe in presets.items()}
    actions, heads = inputs.action_folder, head_camera_actions(inputs)
    yield _training("tcdc, `--resize 128`", presets["tcdc"], inputs.shards(actions, "--resize", 128), device)
    yield _training("tcdc, original bytes", presets["tcdc"], inputs.shards(actions), device)
    yield _training("chunks, `--resize 256`", presets["chunks"], inputs.shards(heads, "--resize", 256), device)
