import pytest
import torch
from torchvision.transforms.v2 import functional as F

import streamvid as sv
from streamvid import transforms as T
from streamvid.video import decode, render


def first(data, sampler, **options):
    return next(iter(sv.Loader(data, sampler, **{"batch_size": 3, "workers": 0, "device": "cpu"} | options)))


def unchanged(clips, ctx):
    return clips


@pytest.mark.parametrize("before", [[], [unchanged]], ids=["in decoding", "on the device"])
@pytest.mark.parametrize("size", [None, 36])
def test_the_crops_are_torchvisions(data, size, before):
    whole = first(data, sv.Clip(2), size=size)["rgb"]
    left, middle, right = 0, (whole.shape[-1] - 32) // 2, whole.shape[-1] - 32
    top = (whole.shape[-2] - 32) // 2
    expected = {
        T.ThreeCrop: [whole[..., top : top + 32, x : x + 32] for x in (left, middle, right)],
        T.FiveCrop: F.five_crop(whole, 32),
        T.TenCrop: F.ten_crop(whole, 32),
    }
    for crop, views in expected.items():
        found = first(data, sv.Clip(2), size=size, transforms=[*before, crop(32)])["rgb"]
        assert (found.int() - torch.stack(list(views), 1)).abs().max() <= (size is not None)


def test_views_equal_one_loader_for_each_and_decode_once(data, monkeypatch):
    packets, draws, real_decode, real_draw = [], [], decode.decode_or_skip, render.Renderer.draw
    monkeypatch.setattr(decode, "decode_or_skip", lambda *args: packets.append(args[1]) or real_decode(*args))
    monkeypatch.setattr(render.Renderer, "draw", lambda *args: draws.append(1) or real_draw(*args))
    batch = first(data, sv.Clip(8, views=4), size=36, transforms=[T.ThreeCrop(36)], batch_size=1)
    numbers = [packet.pts for packet in packets if packet]
    assert len(numbers) == len(set(numbers)) and len(draws) == len(batch.frame_indices.unique())
    assert batch["rgb"].shape == (1, 12, 8, 3, 36, 36) and batch.mask.shape == batch.timestamps.shape == (1, 12, 8)
    for view in range(12):
        sampler, crop = sv.Clip(8, at=(view // 3 + 0.5) / 4), T.FixedCrop(36, view % 3 / 2)
        alone = first(data, sampler, size=36, transforms=[crop], batch_size=1)
        assert torch.equal(alone.frame_indices, batch.frame_indices[:, view])
        assert (alone["rgb"].int() - batch["rgb"][:, view]).abs().max() <= 1


def test_flow_dynamic_images_and_chunks_work_on_views(data):
    def outputs(at):
        return {"flow": T.Flow(), "rank": T.RankPool(3), "chunks": T.EgoChunks(2, 3, at=at)}

    batch = first(data, sv.Bursts(5, 3, views=2), transforms=[T.ThreeCrop(40)], outputs=outputs(0.5), workers=2)
    for view in range(6):
        at, crop = (0.25, 0.75)[view // 3], T.FixedCrop(40, view % 3 / 2)
        alone = first(data, sv.Bursts(5, 3, at=at), transforms=[crop], outputs=outputs(at))
        assert all(torch.equal(values, batch[name][:, view]) for name, values in alone.outputs.items())


def test_only_the_steps_after_a_repeat_draw_apart(data):
    def stamp(channel):
        def write(clips, ctx):
            clips[:, :, channel] = ctx.uniform(0, 255, (1, 1, 1)).byte()
            return clips

        return write

    transforms = [T.RandomCrop(30), stamp(0), T.Repeat(3), stamp(1), T.RandomCrop(20)]
    batch = first(data, sv.Clip(2, views=2), transforms=transforms, shuffle=True)
    marks = batch["rgb"][:, :, 0, :2, 0, 0].unflatten(1, (2, 3)).float()
    assert marks[..., 0].std(2).max() == 0 and marks[..., 0].std(1).min() > 0 and marks[..., 1].std(2).min() > 0
    assert torch.equal(batch.frame_indices[:, 0], batch.frame_indices[:, 2])
    assert not torch.equal(batch.frame_indices[:, 0], batch.frame_indices[:, 3])
    assert torch.equal(
        first(data, sv.Clip(2, views=2), transforms=transforms, shuffle=True, batch_size=1)["rgb"], batch["rgb"][:1]
    )


def test_matrices_follow_a_point_through_every_geometric_step(data):
    transforms = [T.RandomCrop(44), T.RandomFlip(), T.Repeat(2), unchanged, T.RandomCrop((30, 36)), T.RandomFlip()]
    stored, batch = first(data, sv.Clip(1))["rgb"], first(data, sv.Clip(1), transforms=transforms)
    for row in range(3):
        for view in range(2):
            x, y, _ = (batch.matrices[row, view].inverse() @ torch.tensor([7.0, 11, 1])).round().int()
            assert torch.equal(batch["rgb"][row, view, 0, :, 11, 7], stored[row, 0, :, y, x])
    corner = first(data, sv.Clip(1), size=(24, 16)).matrices[0] @ torch.tensor([63.5, 47.5, 1])
    assert corner.tolist() == [15.5, 23.5, 1]
    assert first(data, sv.Clip(1), transforms=[lambda clips, ctx: clips[..., 1:]]).matrices.isnan().all()
