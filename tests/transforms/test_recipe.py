"""Augmentations together, in a loader."""

import pickle

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import streamvid as sv
from streamvid import transforms as T
from tests.cuda.test_without_a_gpu import Launches, OneDevice
from tests.support import augmenting, videos
from train import synthetic

START = [T.Repeat(2), T.RandomResizedCrop(32), T.RandomFlip(), T.RandAugment(4, 7)]
END = [T.Normalize(), T.RandomErasing(0.5, value="random")]
THEIRS = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2]), v2.RandomErasing(1)])


def loader(data, transforms, sampler=None, **options):
    options = {"batch_size": 6, "workers": 0, "device": "cpu", "shuffle": True} | options
    return sv.Loader(data, sampler or sv.Clip(2), transforms=transforms, **options)


def first(*args, **options):
    return next(iter(loader(*args, **options)))


@pytest.mark.parametrize("end", [END, [THEIRS]], ids=["ours", "torchvision's"])
def test_flow_and_dynamic_images_come_from_before_normalizing_and_erasing(data, end):
    outputs = {"rgb": T.RGB(), "flow": T.Flow(), "rank": T.RankPool(3)}
    plain, closed = first(data, START, outputs=outputs), first(data, START + end, outputs=outputs)
    assert torch.equal(plain["flow"], closed["flow"]) and torch.equal(plain["rank"], closed["rank"])
    assert torch.equal(closed["rgb"], first(data, START + end)["rgb"])
    unerased = T.Normalize()(plain["rgb"]) if end is END else (plain["rgb"] / 255 - 0.5) / 0.2
    assert 0.02 < ((closed["rgb"] - unerased).abs() > 1e-5).float().mean() < 0.33


def test_erasing_alone_changes_no_other_output(data):
    class Whole(T.Output):
        def compute(self, scene):
            return scene.cropped.sampled()

    batch = first(data, [T.RandomErasing(1)], outputs={"rgb": T.RGB(), "before": Whole()})
    assert torch.equal(batch["before"], first(data, [])["rgb"]) and not torch.equal(batch["before"], batch["rgb"])


def test_views_draw_apart_and_do_not_depend_on_workers_or_the_batch(data):
    steps = [T.Repeat(2), v2.RandomResizedCrop(32), v2.RandomRotation(9), T.ColorJitter(0.4), START[-1], *END]
    whole, halves = first(data, steps)["rgb"], iter(loader(data, steps, batch_size=3, workers=1))
    assert torch.equal(whole, torch.cat([next(halves)["rgb"], next(halves)["rgb"]]))
    for step in T.ColorJitter(0.9), v2.RandomRotation(90), T.RandomErasing(1):
        views = first(data, [T.Repeat(2), step])["rgb"]
        assert (views[:, 0] != views[:, 1]).flatten(1).any(1).all()


def test_batches_that_are_held_stay_as_they_were_and_a_pickled_loader_has_no_pixels(data):
    batches = loader(data, START + END)
    expected = [batch["rgb"].clone() for batch in batches]
    batches.set_epoch(0)
    held = [batch["rgb"][1:].numpy() for batch in batches]
    assert all(np.array_equal(kept, whole[1:]) for kept, whole in zip(held, expected, strict=True))
    del held
    assert len(pickle.dumps(batches)) < expected[0].nbytes / 2


def test_torchvisions_ten_crops_become_views(data):
    expected = torch.stack(v2.TenCrop(20)(first(data, [])["rgb"]), 1)
    assert torch.equal(first(data, [v2.TenCrop(20)])["rgb"], expected)
    with pytest.raises(sv.InputError, match="as many views"):
        loader(data, [v2.RandomApply([T.Repeat(2)])])


class OnlyMoves(T.RandAugment):
    def draw(self, rng):
        return [(rng.choice(["ShearX", "TranslateX", "TranslateY", "Rotate"]), rng.choice([1, -1])) for _ in range(3)]


def test_matrices_follow_every_step_from_the_stored_frame(tmp_path, dataset_of):
    frame = augmenting.spots([(60, 44)] * 3, 96, 128)[0].permute(0, 2, 3, 1).contiguous().numpy()
    synthetic.encode(tmp_path / "spot.mp4", frame, crf="1")
    steps = [T.Repeat(8), T.RandomResizedCrop(80, (0.6, 1)), v2.RandomVerticalFlip(), OnlyMoves(3, 5, 31, "bilinear")]
    steps += [v2.RandomRotation(20, v2.InterpolationMode.BILINEAR), T.RandomFlip()]
    batch = first(dataset_of(tmp_path / "spot.mp4"), steps)
    for clip, matrix in zip(batch["rgb"][0], batch.matrices[0], strict=True):
        found = augmenting.centres(clip[0].where(clip[0] > 8, 0))
        assert np.abs(found - augmenting.carried([(60, 44)], matrix)).max() < 0.2


def test_the_mask_of_chunks_leaves_out_what_a_move_uncovers(data):
    def white(clips, ctx):
        return torch.full_like(clips, 255)

    options = {"sampler": sv.Bursts(3, 2), "outputs": {"chunks": T.EgoChunks(2, 2)}}
    before, after = first(data, [white], **options), first(data, [white, OnlyMoves(3, 12)], **options)
    lit, mask = after["chunks"][:, :, :, :1] == 255, after["chunks.mask"]
    assert lit[mask].all() and mask.float().mean() > 0.8 * (lit & before["chunks.mask"]).float().mean()
    assert torch.equal(first(data, [v2.Lambda(torch.clone)], **options)["chunks.mask"], before["chunks.mask"])


def test_the_recipe_takes_few_launches_and_never_waits(tmp_path, dataset_of, monkeypatch):
    data = dataset_of(*[videos.write_numbered(tmp_path / "a.mp4", 2, (90, 120), codec="mpeg4")] * 32)
    with OneDevice(), Launches(monkeypatch) as launches:
        batch = first(data, START + END, batch_size=32, device="meta")
    assert batch["rgb"].shape == (32, 2, 2, 3, 32, 32) and len(launches.names) <= 60
