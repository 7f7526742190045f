"""What is installed, whether the kernels work, and what limits loading on this machine."""

import importlib
import itertools
import platform
import shutil
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import av
import torch
from torch import Tensor
from torch.nn import functional as F

from streamvid import __version__, ops
from streamvid import transforms as T
from streamvid.data.dataset import Dataset
from streamvid.errors import StreamvidError, naming
from streamvid.loading.collator import Collator
from streamvid.loading.decoder import FETCHED_AHEAD
from streamvid.loading.items import Item
from streamvid.loading.process import resolve_device
from streamvid.loading.workers import default_workers
from streamvid.ops import cuda
from streamvid.sampling import Bursts, Plan, Segments

_SAMPLES = 16
# A call of each op on frames (4, 3, H, W), and the mean difference from the CPU that is allowed.
_OPS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "tvl1": (lambda frames: ops.tvl1(frames[:-1], frames[1:]), 0.01),
    "rank_pool": (lambda frames: ops.dynamic_images(frames, torch.arange(4)[None]), 0.05),
    "estimate_homographies": (lambda frames: ops.estimate_homographies(frames[:-1], frames[1:])[0], 0.01),
    "warp": (lambda frames: ops.warp(frames, (torch.eye(3) + 0.001).expand(4, 3, 3)), 0.05),
    "kmeans": (lambda frames: ops.kmeans(frames[:, :, 0].mT, 4).centres, 0.001),
}


def _moving_frames() -> Tensor:
    noise = torch.rand(1, 3, 32, 40, generator=torch.Generator().manual_seed(0))
    scene = (F.interpolate(noise, scale_factor=4, mode="bilinear") * 255).byte()
    return torch.cat([scene[..., t : t + 112, 2 * t : 2 * t + 144] for t in range(4)])


def _check_ops(device: torch.device) -> None:
    frames, wrong = _moving_frames(), []
    for name, (call, allowed) in _OPS.items():
        expected = call(frames).float()
        if device.type != "cuda":
            print(f"  {name:<22} runs on the CPU")
            continue
        difference = (call(frames.to(device)).float().cpu() - expected).abs().mean().item()
        print(f"  {name:<22} on CUDA, differs from the CPU by {difference:.2g} (allowed: {allowed})")
        wrong += [] if difference <= allowed else [name]
    if wrong:
        raise StreamvidError(f"CUDA and the CPU disagree on {', '.join(wrong)}. Use device='cpu', and report this.")


def _timed(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    began, result = time.perf_counter(), work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - began, result


def _find_limit(data: Dataset, device: torch.device) -> None:
    """Time each stage alone, on the paper pipeline that suits the labels."""
    ego = "verb" in data.label_classes
    outputs = {"chunks": T.EgoChunks()} if ego else {"flow": T.Flow(), "rank": T.RankPool()}
    sampler, size, crop = (Bursts(8, 6), 256, T.RandomCrop(224)) if ego else (Segments(16), 128, T.CornerCrop(112))
    collator = Collator(sampler, size=size, transforms=[crop], outputs=outputs, shuffle=True)
    samples = next(Plan(len(data), _SAMPLES, shuffle=True, seed=time.time_ns()).steps(0)).samples
    decoder, items = collator.decoder(device), [Item.of(data, row, 0, n, n) for row, n in enumerate(samples)]

    def derive() -> None:
        collator.collate(collator.send(groups, device), {})

    def read() -> None:
        for item in items:
            with naming(item.location):
                decoder.fetch([item])

    reading, _ = _timed(read, device)
    groups = decoder(items)
    derive()  # This loads the kernels, and raises any fault.
    decoding, groups = _timed(lambda: decoder(items), device)
    decoder.close()
    workers = max(default_workers(), 1)
    readers = workers * (FETCHED_AHEAD if data.is_remote else 1)
    seconds = {"storage": reading / readers, "decode": decoding / workers, "transforms": _timed(derive, device)[0]}
    print(f"Samples per second for {' and '.join(outputs)}, from {len(samples)} samples, scaled to {workers} workers:")
    for stage, taken in seconds.items():
        print(f"  {stage:<22} {len(samples) / taken:,.0f}")
    advice = {
        "storage": "Use faster storage, or a cache.",
        "decode": "Pack with --resize, or add cores.",
        "transforms": "Use a GPU, or a smaller crop.",
    }
    limit = max(seconds, key=seconds.__getitem__)
    print(f"The limit is {limit}. {advice[limit]}")


def examine(device_name: str, shards: list[str]) -> None:
    versions = (f"{name} {metadata.version(name)}" for name in ("torch", "av", "numba", "numpy"))
    print(", ".join(itertools.chain([f"streamvid {__version__}", f"Python {platform.python_version()}"], versions)))
    print(f"FFmpeg {av.ffmpeg_version_info}; {default_workers()} workers, {torch.get_num_threads()} threads")
    device = resolve_device(device_name)
    if device.type == "cuda":
        print(f"Device: {device}, {torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}")
        if fault := cuda.cupy_fault():
            raise StreamvidError(f"Ops would use the slower CPU kernels. {fault}")
        print(f"CuPy {importlib.import_module('cupy').__version__}")
    else:
        print(f"Device: {device}. With no CUDA device in use, there is nothing to check against the CPU.")
        if device_name == "auto" and shutil.which("nvidia-smi"):
            built = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
            print(f"There is an NVIDIA driver, but torch, built {built}, finds no GPU. Do the two match?")
    _check_ops(device)
    if shards:
        _find_limit(Dataset(shards), device)
