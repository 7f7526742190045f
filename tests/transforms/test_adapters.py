"""torchvision's and Kornia's transforms in a loader."""

import pickle
import random
import subprocess
import sys

import kornia
import kornia.augmentation as K
import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import streamvid as sv
from streamvid import transforms as T
from streamvid.transforms.adapters import adapted
from streamvid.transforms.foreign.steering import leading
from tests.support import augmenting
from tests.support.augmenting import context, differences, textured

BICUBIC, BILINEAR = v2.InterpolationMode.BICUBIC, v2.InterpolationMode.BILINEAR
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def first_batch(data, *transforms, **options):
    options = {"batch_size": 6, "workers": 0, "device": "cpu"} | options
    return next(iter(sv.Loader(data, sv.Clip(2), transforms=transforms, **options)))


def load(data, *transforms, **options):
    return first_batch(data, *transforms, **options)["rgb"]


def same(clips, ctx):
    return clips


def run(transform, clips, ctx):
    for place, step in enumerate(adapted([transform])):
        clips = step(clips, ctx.part(purpose=str(place)))
    return clips


def global_states():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


class Brighter(K.IntensityAugmentationBase2D):
    def apply_transform(self, frames, params, flags, transform=None):
        return frames + torch.rand(len(frames), 1, 1, 1) / 4


class ForVideos(v2.Transform):
    _transformed_types = (tv_tensors.Video,)

    def transform(self, video, params):
        return video // 2


class Scaled(torch.nn.Module):
    def forward(self, clip, scale=2):
        return clip // scale


class Masked(torch.nn.Module):
    def forward(self, clip, mask: torch.Tensor | None = None):
        return clip // 2 if mask is None else clip * mask


RANDOM = [
    v2.AugMix(),
    Brighter(p=1),
    K.RandomJigsaw((2, 2), p=1),
    v2.RandomRotation(30),
    v2.RandomPhotometricDistort(p=1),
    v2.TrivialAugmentWide(),
    v2.RandomApply([v2.ColorJitter(0.5), T.RandAugment()], 0.8),
    v2.RandomChoice([v2.RandomInvert(1), v2.RandomPosterize(2, 1), v2.Identity()]),
    v2.RandomOrder([v2.RandomSolarize(100, 1), v2.RandomEqualize(1), v2.RandomAutocontrast()]),
    v2.Compose([lambda clip: clip // random.randint(1, 4) + np.random.randint(9)]),
    K.ColorJiggle(0.4, 0.4, 0.4, 0.1),
    K.RandomAffine(30, p=0.7),
    K.RandomGaussianNoise(std=0.1, p=1),
    K.VideoSequential(K.RandomHorizontalFlip(), K.RandomBrightness((0.5, 1.5))),
    K.AugmentationSequential(K.RandomInvert(p=1), K.RandomRotation(40, p=1), K.RandomGrayscale(p=1), random_apply=2),
    K.auto.TrivialAugment(),
]


@pytest.mark.parametrize("theirs", RANDOM, ids=lambda theirs: type(theirs).__name__)
def test_draws_belong_to_the_sample_and_leave_the_global_generators_alone(theirs):
    clips, before = textured(1, 1, 16, 20).expand(6, 2, -1, -1, -1), global_states()
    whole = run(theirs, clips, context(6))
    assert global_states() == before and whole.dtype == torch.uint8 and type(whole) is torch.Tensor
    assert torch.equal(whole[:, 0], whole[:, 1]) and len(whole.unique(dim=0)) > 1
    torch.rand(1), random.random(), np.random.rand()
    assert torch.equal(whole[4:], run(theirs, clips[4:], context(2, first=4)))


@pytest.mark.parametrize(
    "theirs",
    [
        v2.Resize(30),
        v2.Resize((20, 70)),
        v2.Resize(40, max_size=45),
        v2.Resize(None, max_size=40),
        v2.RandomShortestSize([24]),
        v2.RandomResize(24, 25),
        v2.CenterCrop((21, 33)),
        v2.RandomCrop((48, 64)),
        v2.RandomResizedCrop((16, 24), (1, 1), (1, 1)),
        v2.RandomHorizontalFlip(1),
        v2.RandomVerticalFlip(1),
        v2.Compose([v2.ToImage(), v2.RandomVerticalFlip(1), v2.Resize(36), v2.CenterCrop((21, 30))]),
    ],
    ids=lambda theirs: type(theirs).__name__,
)
def test_crops_flips_and_resizes_steer_decoding_and_give_torchvisions_picture(data, theirs):
    expected = theirs(load(data))
    assert all(isinstance(step, T.Geometric) for step in adapted([theirs]))
    assert differences(load(data, same, theirs), expected).max() <= 2
    assert differences(load(data, theirs), expected).mean() < 2.5  # Chroma is scaled from its own samples.


@pytest.mark.parametrize(
    "theirs",
    [
        v2.Resize(30, BICUBIC),
        v2.Resize(30, antialias=False),
        v2.ColorJitter((1.3, 1.3)),
        v2.RandomGrayscale(1),
        v2.Grayscale(),
        v2.GaussianBlur((5, 3), 1.2),
        v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]),
        v2.Compose([v2.ToDtype(torch.float32), v2.Normalize([120.0], [60.0])]),
        v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.ColorJitter((1.3, 1.3)), v2.Normalize(MEAN, STD)]),
        torch.nn.Sequential(v2.RandomInvert(1), v2.Pad(2)),
        torch.nn.ZeroPad2d(1),
        v2.Lambda(v2.functional.rgb_to_grayscale),
        v2.Compose([v2.Grayscale(), v2.RGB()]),
        Scaled(),
        Masked(),
    ],
    ids=lambda theirs: type(theirs).__name__,
)
def test_torchvisions_transforms_give_what_they_give_alone(data, theirs):
    expected = theirs(load(data))
    assert differences(load(data, theirs), expected).max() <= (1e-5 if expected.is_floating_point() else 1)


@pytest.mark.parametrize(
    "theirs",
    [
        v2.Compose([v2.RandomCrop(9)]),
        K.AugmentationSequential(K.RandomInvert(p=1), K.RandomHue((0.2, 0.3), p=1), random_apply=1),
    ],
)
def test_a_container_needs_no_list_around_it(data, theirs):
    loader = sv.Loader(data, sv.Clip(2), batch_size=6, transforms=theirs, workers=0, device="cpu")
    assert torch.equal(next(iter(loader))["rgb"], load(data, theirs))


@pytest.mark.parametrize(
    "theirs",
    [
        v2.Lambda(lambda clip: 255 - clip, tv_tensors.Video),
        v2.ToDtype({tv_tensors.Video: torch.float32, "others": None}, scale=True),
        v2.Pad(3, {tv_tensors.Video: 128, "others": 0}),
        ForVideos(),
    ],
)
def test_a_clip_is_a_video(data, theirs):
    assert differences(load(data, theirs), theirs(tv_tensors.Video(load(data)))).max() == 0


def test_an_optional_context_may_have_any_name(data):
    class Module(torch.nn.Module):
        def forward(self, clips, state=None):
            return clips + len(state.samples)

    assert torch.equal(load(data, Module(), lambda clips, c=None: clips + len(c.samples)), load(data) + 12)


@pytest.mark.parametrize(
    ("size", "steps"),
    [
        (None, [v2.Resize((12, 12)), v2.Resize((48, 64))]),
        (None, [v2.Resize(12), v2.RandomHorizontalFlip(1), v2.CenterCrop(10), v2.Resize(40)]),
        (None, [T.CornerCrop(12), v2.Resize(40)]),
        (12, [v2.Resize((48, 64))]),
        ((12, 12), [v2.RandomResizedCrop(40, (1, 1), (1, 1))]),
    ],
)
def test_enlarging_does_not_bring_back_lost_detail(data, size, steps):
    assert differences(load(data, *steps, size=size), steps[-1](load(data, *steps[:-1], size=size))).max() <= 1


def test_other_resizes_still_steer():
    steps = adapted([v2.CenterCrop(20), v2.Resize(40), v2.Resize(30), T.RandomFlip(), v2.Resize((20, 30))])
    assert list(leading(steps, None)) == steps
    steps = [T.CornerCrop(112), T.RandomResizedCrop(224)]
    assert list(leading(steps, 128)) == steps


@pytest.mark.parametrize("theirs", [v2.FiveCrop((21, 33)), v2.TenCrop((21, 33)), v2.TenCrop(25, vertical_flip=True)])
def test_five_and_ten_crops_are_torchvisions(data, theirs):
    expected = torch.stack(theirs(load(data)), 1)
    assert torch.equal(load(data, same, theirs), expected)
    assert differences(load(data, theirs), expected).mean((0, 2, 3, 4, 5)).max() < 1


def test_autocast_changes_no_pixel(data):
    theirs = v2.RandomRotation((25, 25), BILINEAR)
    expected = theirs(load(data))
    with torch.autocast("cpu"):
        assert torch.equal(load(data, theirs), expected)


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomZoomOut(p=1), v2.Resize((24, 24))],
        [v2.ScaleJitter((40, 40), (0.8, 1.5)), T.ColorJitter(0.3), v2.RandomCrop(20), T.RandomFlip()],
        [v2.RandomInvert(), v2.RandomShortestSize([20, 30]), T.ThreeCrop(20)],
        [T.Repeat(2), v2.RandomApply([v2.Pad(3)]), K.Resize((20, 20)), T.Normalize()],
    ],
)
def test_sizes_may_differ_between_steps(data, steps):
    together = first_batch(data, *steps)
    alone = list(sv.Loader(data, sv.Clip(2), transforms=steps, workers=0, device="cpu"))[:6]
    assert torch.equal(together["rgb"], torch.cat([batch["rgb"] for batch in alone]))
    torch.testing.assert_close(together.matrices, torch.cat([batch.matrices for batch in alone]))


@pytest.mark.parametrize("size", [(8, 9), (13, 17), (96, 100)])
@pytest.mark.parametrize("kind", [v2.Resize, v2.RandomResizedCrop])
def test_matrices_follow_the_pixels_that_nearest_picks(kind, size):
    places = torch.stack(torch.meshgrid(torch.arange(72.0), torch.arange(48.0), indexing="xy"))
    picked = run(kind(size, interpolation=0), places[None, None], ctx := context(1))[0, 0]
    middle = augmenting.carried([picked.mean((1, 2)).tolist()], augmenting.total_move(ctx, 1)[0])
    assert np.abs(middle - (np.array(size[::-1]) - 1) / 2).max() < 0.05


def test_a_loader_with_containers_can_be_pickled(data):
    transforms = [v2.RandomApply([v2.ColorJitter(0.5)]), K.ImageSequential(K.RandomInvert(), random_apply=1)]
    loader = sv.Loader(data, sv.Clip(2), batch_size=6, transforms=transforms, workers=0, device="cpu")
    assert torch.equal(next(iter(pickle.loads(pickle.dumps(loader))))["rgb"], load(data, *transforms))


def test_kornia_gets_floats_and_gives_levels_back_unless_it_normalises(data):
    frames, gamma = load(data).flatten(0, 1), K.RandomGamma((2, 2), (1, 1), p=1)
    assert torch.equal(load(data, gamma).flatten(0, 1), ((frames / 255) ** 2 * 255).round().byte())
    assert not gamma.same_on_batch
    for theirs in K.Normalize(MEAN, STD), kornia.color.RgbToLab(), kornia.filters.Sobel():
        assert differences(load(data, theirs).flatten(0, 1), theirs(frames / 255)).max() < 1e-3


@pytest.mark.parametrize(
    "theirs",
    [
        v2.RandomAffine(25, (0.1, 0.1), (0.8, 1.2), (-10, 10, -10, 10), BILINEAR),
        v2.RandomAffine(15, interpolation=BILINEAR, center=[30, 20]),
        v2.RandomRotation(40, BILINEAR),
        v2.RandomPerspective(0.3, 0.7),
        v2.RandomCrop((70, 84), padding=(3, 5, 0, 2)),
        v2.Pad([3, 7]),
        v2.RandomZoomOut(side_range=(1.5, 1.5), p=1),
        v2.Resize((100, 70), BICUBIC),
        v2.RandomResizedCrop(80, (0.7, 1), interpolation=BICUBIC),
        v2.RandomApply([v2.RandomRotation(20, BILINEAR), v2.RandomVerticalFlip(), v2.RandomAdjustSharpness(1.1)]),
        K.RandomAffine(25, (0.1, 0.1), p=0.7, align_corners=True),
        K.RandomAffine(25, (0.1, 0.1), p=0.7),
        K.RandomPerspective(0.3, p=1),
        kornia.filters.GaussianBlur2d(3, (1.0, 1.0)),
        kornia.color.RgbToRgb255(),
        K.RandomResizedCrop((80, 80), (0.7, 1)),
        K.Resize((100, 70), align_corners=False),
        K.AugmentationSequential(K.RandomHorizontalFlip(), K.RandomCrop((66, 80)), K.RandomSharpness(0.1)),
    ],
    ids=lambda theirs: type(theirs).__name__,
)
def test_matrices_say_where_points_go(theirs):
    points, ctx = [(40, 30), (52, 41), (36, 44)], context(4)
    found = run(theirs, augmenting.spots(points, 72, 90).expand(4, -1, -1, -1, -1), ctx)
    for clip, matrix in zip(found, augmenting.total_move(ctx, 4), strict=True):
        assert np.abs(augmenting.centres(clip[0]) - augmenting.carried(points, matrix)).max() < 0.1


def test_matrices_follow_randaugment_on_floats():
    points, ctx = [(40, 30), (52, 41), (36, 44)], context(40)
    clips = augmenting.spots(points, 72, 90).expand(40, -1, -1, -1, -1) / 255
    found = run(v2.RandAugment(2, 5, interpolation=BILINEAR), clips, ctx)
    moves = augmenting.total_move(ctx, 40)
    assert len(moves.unique(dim=0)) > 10
    for clip, matrix in zip(found, moves, strict=True):
        spots = (clip[0] - clip[0].amax((1, 2), keepdim=True) / 3).clamp_min(0)  # Some operations lift the background.
        assert np.abs(augmenting.centres(spots) - augmenting.carried(points, matrix)).max() < 0.3


@pytest.mark.parametrize(
    "theirs",
    [v2.ElasticTransform(sigma=1.0), v2.AutoAugment(), v2.Lambda(lambda clip: clip.mT), K.RandomThinPlateSpline(p=1)],
)
def test_matrices_are_nan_where_the_move_is_unknown(theirs):
    run(theirs, textured(2, 1, 16, 16), ctx := context(2))
    assert augmenting.total_move(ctx, 2).isnan().all()


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (v2.MixUp(num_classes=3), "in your loop"),
        (v2.RandomChoice([v2.CutMix(num_classes=3)]), "in your loop"),
        (K.RandomMixUpV2(), "in your loop"),
        (K.RandomAffine3D(10), "2D form"),
        (K.VideoSequential(K.RandomInvert(), same_on_frame=False), "same_on_frame=True"),
        (v1.RandomCrop(8), "torchvision.transforms.v2"),
        (v2.RandomCrop, "a class that was not called"),
        (v2.UniformTemporalSubsample(1), "sampler"),
        (v2.Normalize(MEAN, STD), "v2.ToDtype"),
        (v2.RandomZoomOut(p=1), "cannot share a batch"),
        (v2.RandomCrop(99, padding=1), "RandomCrop failed on a clip"),
        (v2.Lambda(lambda clip: clip[0]), "must return a tensor"),
        (lambda clip: clip, "v2.Lambda"),
        (v2.Compose([v2.RandomInvert(), v2.RandomShortestSize([20, 30])]), "cannot share a batch"),
        (v2.Compose([v2.RandomZoomOut(p=1), same, v2.Resize((8, 8))]), "cannot share a batch"),
        (v2.Pad(1, {tv_tensors.Image: 9}), "tv_tensors.Video"),
        (lambda clip, scale=1: clip, "takes no ctx"),
    ],
)
def test_what_cannot_work_is_named(data, theirs, message):
    before = global_states()
    with pytest.raises(sv.InputError, match=message):
        load(data, theirs)
    assert global_states() == before


def test_our_own_transforms_import_neither_library_on_the_cpu(shards):
    script = f"""
import sys, streamvid as sv
from streamvid import transforms as T
steps = [T.RandomResizedCrop(16), T.RandAugment(), T.GaussianBlur(3), T.Normalize(), T.RandomErasing()]
next(iter(sv.Loader(sv.Dataset({str(shards)!r}), sv.Clip(2), transforms=steps, workers=0, device="cpu")))
assert not {{"kornia", "torchvision"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_function_within_a_choice_sees_its_own_clips_labels(data):
    def stamp(clips, ctx):
        return torch.zeros_like(clips) + ctx.labels["class"].byte().view(-1, 1, 1, 1, 1)

    batch = first_batch(data.select([0, 23, 12, 1, 22, 13]), v2.RandomApply([stamp], p=1))
    assert batch["rgb"].flatten(1)[:, 0].tolist() == batch.labels["class"].tolist()


@pytest.mark.parametrize("side", [20, 21, 22, 23])
def test_torchvisions_centre_crop_keeps_its_very_pixels_at_every_margin(data, side):
    theirs = v2.CenterCrop((side, side + 10))
    assert torch.equal(load(data, theirs), theirs(load(data)))
