"""The field's augmentation recipe beside torchcodec with torchvision, and its steps beside torchvision and Kornia."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

import streamvid as sv
from benchmarks import decoders
from benchmarks.inputs import Inputs, frames_of
from benchmarks.loading import _decoder_alone, make_loader
from benchmarks.measure import Row, race
from streamvid import transforms as T
from streamvid.outputs.context import Context
from tests.support import augmenting

SAMPLER, SIDE, VIEWS, BATCH = sv.Clip(16, stride=4), 224, 2, 8
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def _folder(inputs: Inputs) -> Path:
    return inputs.real("captioned") or inputs.head_camera_folder


def _loader(shards: Path, *later: Any) -> sv.Loader:
    transforms = [T.Repeat(VIEWS), T.RandomResizedCrop(SIDE), T.RandomFlip(), *later]
    return make_loader(sv.Dataset(shards), SAMPLER, size=None, batch_size=BATCH, transforms=transforms)


def _crop_error(loader: sv.Loader, folder: Path, decode: decoders.Decode) -> float:
    """The mean difference in levels between our views and torchvision's of the same boxes of the peer's frames."""
    batch, errors = next(iter(loader)), []
    for row, source in enumerate(batch.sources):
        stored = _stored_size(folder / source)
        frames = decode(folder / source, batch.frame_indices[row].flatten()[: SAMPLER.length].tolist(), stored)
        for ours, matrix in zip(batch["rgb"][row], batch.matrices[row].double().numpy(), strict=True):
            corners = augmenting.carried([(-0.5, -0.5), (SIDE - 0.5, SIDE - 0.5)], np.linalg.inv(matrix)) + 0.5
            (left, top), (right, bottom) = np.sort(corners, 0).round().astype(int)
            theirs = v2.functional.resize(frames[..., top:bottom, left:right], [SIDE, SIDE])
            errors.append(augmenting.differences(ours, theirs.flip(-1) if matrix[0, 0] < 0 else theirs).mean())
    return float(np.mean(errors))


@functools.cache
def _stored_size(path: Path) -> tuple[int, int]:
    height, width = frames_of(path, sv.Clip(1)).shape[-2:]
    return height, width


def recipe(inputs: Inputs) -> Iterator[Row]:
    """Views per second. The peer decodes the same frames once for both views, and always from the originals."""
    folder, (name, decode) = _folder(inputs), decoders.fastest()
    later = T.RandAugment(4, 7), T.Normalize(MEAN, STD), T.RandomErasing(0.25, value="random")
    original = _loader(inputs.shards(folder), *later)
    resized = _loader(inputs.shards(folder, "--resize", 256), *later)
    theirs = v2.Compose(
        [
            *(v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()),
            *(Tensor.contiguous, v2.RandAugment(4, 7)),  # The rest is quicker on planes than on interleaved channels.
            *(v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)),
            v2.RandomErasing(0.25, value="random", inplace=True),
        ]
    )
    clips = [
        (folder / source, numbers.flatten()[: SAMPLER.length].tolist())
        for batch in original
        for source, numbers in zip(batch.sources, batch.frame_indices, strict=True)
    ]

    def peer() -> None:
        torch.manual_seed(0)
        for start in range(0, len(clips), BATCH):
            decoded = (decode(path, numbers, _stored_size(path)) for path, numbers in clips[start : start + BATCH])
            torch.stack([theirs(frames) for frames in decoded for _ in range(VIEWS)])

    def ours(loader: sv.Loader) -> None:
        loader.set_epoch(0)
        for batch in loader:
            assert batch["rgb"].shape[1:] == (VIEWS, SAMPLER.length, 3, SIDE, SIDE)

    works = {name: peer, "original": lambda: ours(original), "resized": lambda: ours(resized)}
    works["alone"] = _decoder_alone(make_loader(original.dataset, SAMPLER))[1]
    rates = race({who: (VIEWS * len(clips), work) for who, work in works.items()}, 3)
    note = f"Crops differ by {_crop_error(_loader(inputs.shards(folder)), folder, decode):.2f} levels on average"
    note += f"; the decoder alone {rates['alone'].per_second:.1f}/s"
    work, against = "Two views with the recipe", f"{name} and torchvision v2"
    yield Row(f"{work}, original bytes", rates["original"], against, rates[name], 2.5, note)
    yield Row(f"{work}, `--resize 256`", rates["resized"], against, rates[name], 6)


def _context(count: int) -> Context:
    return Context(0, 0, tuple(range(count)), True, torch.device("cpu"))


def _alone(name: str, clips: Tensor, ours: Any, peers: dict[str, Any], same_draws: Any, target: float) -> Row:
    def each(transform: Callable[[Tensor], Tensor]) -> None:
        torch.manual_seed(0)
        for clip in clips:
            transform(clip)

    works = {peer: functools.partial(each, transform) for peer, transform in peers.items()}
    held = [clips]

    def run() -> None:
        held[0] = ours(clips, _context(len(clips)))  # A loop holds its last batch too.

    rates = race({who: (len(clips), work) for who, work in (works | {"ours": run}).items()}, 3)
    expected = [same_draws(clip, rng) for clip, rng in zip(clips, _context(len(clips)).generators, strict=True)]
    equal = np.mean([(found == clip).numpy().mean() for found, clip in zip(held[0], expected, strict=True)])
    best, other = sorted(peers, key=lambda peer: -rates[peer].per_second)
    note = f"{equal:.2%} of values equal torchvision's; {other} {rates[other].per_second:.1f}/s"
    return Row(f"{name}, clips", rates["ours"], best, rates[best], target, note)


def augmentations(inputs: Inputs) -> Iterator[Row]:
    """Clips of 16 frames at 224 per second. Kornia is given floats, and its time has no conversion back."""
    import kornia.augmentation as K

    paths = sorted(_folder(inputs).glob("*.mp4"))
    clips = torch.stack([frames_of(path, SAMPLER, (SIDE, SIDE)) for path in paths])
    randaugment, jitter = T.RandAugment(4, 7), T.ColorJitter(0.4, 0.4, 0.4, 0.1)

    def same_operations(clip: Tensor, rng: np.random.Generator) -> Tensor:
        for name, sign in randaugment.draw(rng):
            clip = augmenting.torchvisions_randaugment(clip, name, sign, 7)
        return clip

    def same_factors(clip: Tensor, rng: np.random.Generator) -> Tensor:
        return augmenting.torchvisions_jitter(clip, jitter.steps(rng))

    def kornias(module: Any) -> Callable[[Tensor], Tensor]:
        return torch.no_grad()(lambda clip: module(clip / 255))

    peers = {"torchvision v2": v2.RandAugment(4, 7), "Kornia": kornias(K.auto.RandAugment(4, 7))}
    yield _alone("RandAugment(4, 7)", clips, randaugment, peers, same_operations, 5)
    amounts = 0.4, 0.4, 0.4, 0.1
    peers = {"torchvision v2": v2.ColorJitter(*amounts), "Kornia": kornias(K.ColorJitter(*amounts, same_on_batch=True))}
    yield _alone("ColorJitter(0.4, 0.4, 0.4, 0.1)", clips, jitter, peers, same_factors, 10)
