"""Our augmentations beside torchvision's functions, on every back end."""

import collections
import shutil

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import streamvid as sv
from streamvid import transforms as T
from streamvid._kernels.memory import fresh
from streamvid.ops import cuda, dispatch
from streamvid.ops.adjusting import adjust
from streamvid.sampling import View, generator
from streamvid.transforms.randaugment import OPERATIONS
from tests.cuda.test_without_a_gpu import OneDevice
from tests.support import augmenting, cuda_host, videos
from tests.support.augmenting import context, differences, textured
from train import synthetic

EVERY = [
    T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    T.RandAugment(4, 12),
    T.RandAugment(4, 12, interpolation="bilinear", fill=128),
    T.RandomGrayscale(0.5),
    T.GaussianBlur(5),
    T.RandomErasing(0.7, value="random"),
]


GPU = pytest.param("gpu", marks=pytest.mark.cuda)


@pytest.fixture(params=["cpu", "kornia", "host", GPU])
def on_device(request):
    if request.param == "host" and not shutil.which("g++"):
        pytest.skip("no g++")
    return request.param


def through(back_end, function, clips):
    if back_end == "gpu":
        return function(clips.cuda()).cpu()
    if back_end == "host":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dispatch, "uses_cuda", lambda _: True)
            patch.setattr(cuda, "_run", cuda_host.run_on_host)
            return function(clips)
    if back_end == "kornia":
        with augmenting.LikeApple():
            return function(clips)
    return function(clips)


def run(back_end, transform, clips):
    before = clips.clone()
    result = through(back_end, lambda given: transform(given, context(len(given), device=given.device)), clips)
    assert torch.equal(clips, before)
    return result


@pytest.mark.parametrize(
    ("size", "magnitude", "interpolation", "fill"),
    [
        ((37, 53), 7, "nearest", None),
        ((48, 32), 30, "nearest", (10, 128, 250)),
        ((37, 53), 21, "bilinear", None),
        ((21, 17), 9, "bilinear", 128),
        ((1, 5), 9, "bilinear", None),
        ((5, 1), 15, "bilinear", None),
        ((3, 3), 0, "nearest", None),
    ],
)
def test_each_operation_of_randaugment_is_torchvisions(on_device, size, magnitude, interpolation, fill):
    cases = [(name, sign) for name in OPERATIONS for sign in (1, -1)]
    clips, ours = textured(len(cases), 2, *size), T.RandAugment(1, magnitude, interpolation=interpolation, fill=fill)
    clips[:, 1, 2] = 77  # A flat plane, which has no contrast to stretch.
    found = through(on_device, lambda given: adjust(given, [[ours.step(*case, *size)] for case in cases]), clips)
    for clip, result, (name, sign) in zip(clips, found, cases, strict=True):
        error = differences(
            result, augmenting.torchvisions_randaugment(clip, name, sign, magnitude, interpolation, fill)
        )
        # Where two pixels are equally near, either is right.
        ties = 0.003 if name == "Rotate" and interpolation == "nearest" else 0
        assert (error > 1).float().mean() <= ties and error.mean() < 0.2, name


def test_randaugment_applies_what_each_clip_drew_in_order(on_device):
    clips, ours = textured(24, 2, 33, 40), T.RandAugment(4, 7)
    for clip, result, rng in zip(clips, run(on_device, ours, clips), context(24).generators, strict=True):
        for name, sign in ours.draw(rng):
            clip = augmenting.torchvisions_randaugment(clip, name, sign, 7)
        assert (differences(result, clip) > 1).float().mean() < 0.01


def test_randaugment_draws_torchvisions_operations_evenly():
    counts = collections.Counter(T.RandAugment(2800).draw(generator(0, 0, 0, "")))
    assert set(counts) == {(name, sign) for name in v2.RandAugment._AUGMENTATION_SPACE for sign in (1, -1)}
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_randaugment_says_where_points_go():
    points, ours, ctx = [(40, 30), (52, 41), (36, 44)], T.RandAugment(3, 6, interpolation="bilinear"), context(400)
    found = ours(augmenting.spots(points, 72, 90).expand(400, -1, -1, -1, -1), ctx)
    moves = {"Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"}
    rows = [n for n, rng in enumerate(context(400).generators) if {name for name, _ in ours.draw(rng)} <= moves]
    assert len(rows) > 15
    for n in rows:
        expected = augmenting.carried(points, augmenting.total_move(ctx, 400)[n])
        assert np.abs(augmenting.centres(found[n, 0]) - expected).max() < 0.05


@pytest.mark.parametrize("ours", [T.ColorJitter(0.8, 0.8, 0.8, 0.2), T.ColorJitter(hue=0.5), T.ColorJitter(0, (2, 3))])
def test_jitter_is_torchvisions(on_device, ours):
    clips = torch.cat([textured(8, 2, 19, 31), torch.from_numpy(_noise())])
    for clip, result, rng in zip(clips, run(on_device, ours, clips), context(len(clips)).generators, strict=True):
        error = differences(result, augmenting.torchvisions_jitter(clip, ours.steps(rng)))
        assert error.max() <= 4 and error.mean() < 0.02


def _noise():
    """Every kind of colour, with many ties between channels."""
    return np.random.default_rng(0).choice([0, 1, 90, 128, 200, 255], (4, 2, 3, 19, 31)).astype(np.uint8)


def test_jitter_draws_within_torchvisions_ranges_in_every_order():
    options = {"brightness": 1.5, "contrast": (0.5, 0.7), "saturation": 0.3, "hue": 0.1}
    drawn = [T.ColorJitter(**options).steps(generator(0, 0, n, "")) for n in range(300)]
    assert len({tuple(step.kind for step in steps) for steps in drawn}) == 24
    for name in options:
        low, high = getattr(v2.ColorJitter(**options), name)
        amounts = [step.amount for steps in drawn for step in steps if step.kind.name.lower() == name]
        assert stats.kstest(amounts, stats.uniform(low, high - low).cdf).pvalue > 0.001


def test_grayscale_is_torchvisions_for_some_clips(on_device):
    clips = textured(60, 2, 9, 11)
    found = run(on_device, T.RandomGrayscale(0.3), clips)
    changed = (found != clips).flatten(1).any(1)
    assert 8 <= changed.sum() <= 28 and differences(found[changed], F.rgb_to_grayscale(clips[changed], 3)).max() <= 1


@pytest.mark.parametrize("back_end", ["cpu", "kornia", GPU])
@pytest.mark.parametrize(("kernel_size", "dtype"), [(23, torch.uint8), ((7, 1), torch.uint8), ((3, 9), torch.float32)])
def test_blur_is_torchvisions(back_end, kernel_size, dtype):
    clips, ours = textured(3, 2, 12, 37).to(dtype), T.GaussianBlur(kernel_size, (0.1, 3))
    for clip, result, rng in zip(clips, run(back_end, ours, clips), context(3).generators, strict=True):
        error = differences(result, F.gaussian_blur(clip, list(ours.kernel_size), rng.uniform(0.1, 3)))
        assert error.max() <= 1 and error.mean() < 0.005


@pytest.mark.parametrize("back_end", ["cpu", "kornia", GPU])
def test_erasing_paints_one_box_of_torchvisions_shapes(back_end):
    options = {"p": 0.8, "scale": (0.05, 0.3), "ratio": (0.5, 4), "value": (1, 2, 3)}
    clips, shapes = torch.full((300, 2, 3, 24, 40), 9, dtype=torch.uint8), []
    for clip, result in zip(clips, run(back_end, T.RandomErasing(**options), clips), strict=True):
        if len(places := (result[0, 0] != 9).nonzero()):
            corner, shape = places[0].tolist(), (places[-1] - places[0] + 1).tolist()
            assert torch.equal(result, F.erase(clip, *corner, *shape, torch.tensor([1, 2, 3]).view(3, 1, 1)))
            shapes.append(shape)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        theirs = [v2.RandomErasing(**options).make_params([clips[0]]) for _ in range(300)]
    assert 215 < len(shapes) < 265
    for side, name in enumerate("hw"):
        assert stats.ks_2samp([shape[side] for shape in shapes], [drawn[name] for drawn in theirs]).pvalue > 0.001


def test_erasing_with_noise_is_the_same_on_every_device_and_in_every_frame():
    clips, ours = torch.zeros(8, 2, 3, 40, 40), T.RandomErasing(1, value="random")
    found = run("cpu", ours, clips)
    assert torch.equal(found, run("kornia", ours, clips)) and torch.equal(found[:, 0], found[:, 1])
    assert stats.kstest(found[:, 0][found[:, 0] != 0], "norm").pvalue > 0.001


@pytest.mark.parametrize("shape", [(2, 3, 3, 7, 19), (3, 5, 4), (2, 1, 6, 6)])
def test_normalize_is_torchvisions(shape):
    clips, mean, std = torch.randint(256, shape, dtype=torch.uint8).mT, [0.1, 0.5, 0.7], [0.2, 0.3, 1.5]
    assert (
        differences(
            T.Normalize(mean, std)(clips), F.normalize(clips.expand(*shape[:-3], 3, -1, -1) / 255, mean, std)
        ).max()
        < 1e-5
    )


def test_memory_is_used_again_only_when_nothing_refers_to_it():
    other, first = fresh((9,), np.uint8), fresh((4, 5), np.float32)
    address, part = first.ctypes.data, torch.from_numpy(first)[2:]
    del first
    second = fresh((4, 5), np.float32)
    assert second.ctypes.data != address
    del part
    assert fresh((4, 5), np.float32).ctypes.data == address != other.ctypes.data


@pytest.mark.parametrize("ours", EVERY, ids=repr)
def test_a_clip_does_not_depend_on_its_batch_or_on_threads_and_its_frames_are_alike(ours, monkeypatch):
    clips = textured(7, 1, 20, 27).expand(-1, 3, -1, -1, -1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    whole = ours(clips, context(7))
    assert torch.equal(whole, torch.cat([ours(clips[n : n + 1], context(1, first=n)) for n in range(7)]))
    assert torch.equal(whole[:, 0], whole[:, 2]) and not torch.equal(whole, ours(clips, context(7, seed=1)))


@pytest.mark.parametrize("kernels", [True, False])
def test_nothing_waits_for_the_device(kernels, monkeypatch):
    monkeypatch.setattr(dispatch, "uses_cuda", lambda _: kernels)
    clips = torch.empty(32, 2, 3, 24, 24, dtype=torch.uint8, device="meta")
    with OneDevice():
        for ours in EVERY:
            assert ours(clips, context(32, device="meta")).shape == clips.shape


def test_resized_crop_draws_torchvisions_boxes():
    for size, options in [((90, 160), {}), ((120, 50), {"scale": (0.5, 1), "ratio": (0.5, 1.2)})]:
        ours = [T.RandomResizedCrop(8, **options).place(View.whole(size), generator(0, 0, n, "")) for n in range(500)]
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            theirs = [v2.RandomResizedCrop(8, **options).make_params([torch.empty(3, *size)]) for _ in range(500)]
        for side, name in enumerate(["left", "top", "width", "height"]):
            assert stats.ks_2samp([view.box[side] for view in ours], [box[name] for box in theirs]).pvalue > 0.001


@pytest.mark.parametrize("size", [(20, 200), (200, 20), (50, 50)])
def test_resized_crop_falls_back_as_torchvision_does(size):
    box = v2.RandomResizedCrop(8, (1, 1)).make_params([torch.empty(3, *size)])
    view = T.RandomResizedCrop(8, (1, 1)).place(View.whole(size), generator(0, 0, 0, ""))
    assert view.box == (box["left"], box["top"], box["width"], box["height"])


@pytest.mark.parametrize("size", [(24, 20), (150, 160)])
def test_resized_crop_while_decoding_is_torchvisions_antialiased_one(tmp_path, dataset_of, size):
    noise = np.random.default_rng(0).integers(256, size=(1, 144, 192, 1), dtype=np.uint8).repeat(3, 3)
    synthetic.encode(tmp_path / "noise.mp4", noise, crf="1")
    data, ours = dataset_of(*[tmp_path / "noise.mp4"] * 6), T.RandomResizedCrop(size, scale=(0.3, 1))
    found = next(iter(sv.Loader(data, sv.Clip(1), batch_size=6, transforms=[ours], workers=0, device="cpu")))["rgb"]
    whole = torch.from_numpy(videos.decode_all(tmp_path / "noise.mp4").copy())
    for sample, result in enumerate(found):
        left, top, width, height = map(
            int, ours.place(View.whole((144, 192)), generator(0, 0, sample, "transform 0")).box
        )
        # At its edges, ours blends in the pixels just outside the box.
        error = differences(result, F.resized_crop(whole, top, left, height, width, list(size)))[..., 2:-2, 2:-2]
        assert error.max() <= 3 and error.mean() < 1


@pytest.mark.parametrize("size", [(7, 9), (50, 31)])
def test_resized_crop_on_the_device_is_torchvisions(on_device, size):
    clips, ours = textured(6, 2, 41, 60), T.RandomResizedCrop(size)
    for clip, result, rng in zip(clips, run(on_device, ours, clips), context(6).generators, strict=True):
        left, top, width, height = map(int, ours.place(View.whole((41, 60)), rng).box)
        assert differences(result, F.resized_crop(clip, top, left, height, width, list(size))).max() <= 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), "in that order"),
        (lambda: T.RandomResizedCrop(8, scale=(8, 100)), "share of the frame"),
        (lambda: T.RandomResizedCrop(8, ratio=1), "a pair"),
        (lambda: T.RandomResizedCrop(8, interpolation="bicubic"), "v2.RandomResizedCrop"),
        (lambda: T.ColorJitter(hue=0.6), "hue must be"),
        (lambda: T.ColorJitter(-1), "brightness must be"),
        (lambda: T.ColorJitter(contrast=float("inf")), "finite"),
        (lambda: T.RandAugment(2, 31), "from 0 to 30"),
        (lambda: T.RandAugment("rand-m7"), "num_ops"),
        (lambda: T.RandAugment(fill=300), "fill"),
        (lambda: T.RandAugment(interpolation="bicubic"), "nearest, bilinear"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(3, 0), "sigma"),
        (lambda: T.RandomErasing(value="pixel"), '"random"'),
        (lambda: T.RandomGrayscale(2), "p must be"),
        (lambda: T.GaussianBlur(23)(textured(1, 1, 8, 8), context(1)), "too large"),
        (lambda: T.ColorJitter(0.1)(textured(1, 1, 8, 8) / 255, context(1)), "before Normalize"),
        (lambda: T.RandomErasing(value=-1)(textured(1, 1, 8, 8), context(1)), "after Normalize"),
        (lambda: T.RandAugment()(textured(1, 1, 8, 8)), "sv.Loader"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(sv.InputError, match=message):
        make()
