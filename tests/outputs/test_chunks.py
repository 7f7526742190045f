import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import streamvid as sv
from streamvid import ops
from streamvid import transforms as T
from tests.support import videos

SIZE = (96, 128)


def filmed(path, lefts, size=SIZE):
    """A wall seen from these horizontal positions."""
    wall = videos.scene(size[0], size[1] + max(lefts))
    return videos.write(path, (wall[:, left : left + size[1]].copy() for left in lefts), crf=12, g=10)


def load(data, sampler=None, outputs=None, **options):
    options = {"batch_size": len(data), "workers": 0, "device": "cpu"} | options
    return next(iter(sv.Loader(data, sampler or sv.Bursts(8, 6), outputs=outputs or {"ego": T.EgoChunks()}, **options)))


def unsteadiness(chunks):
    return chunks.float().std(-4).mean().item()


@pytest.fixture
def pan(tmp_path, dataset_of):
    return dataset_of(filmed(tmp_path / "pan.mp4", range(0, 192, 2)))


@pytest.mark.parametrize("sampler", [sv.Bursts(8, 6), sv.Bursts(4, 6), sv.EveryFrame(), sv.Clip(40)])
def test_chunks_are_steady_consecutive_and_in_order(pan, tmp_path, sampler):
    batch = load(pan, sampler, transforms=[T.CenterCrop(80)], shuffle=True)
    numbers = batch["ego.frame_indices"][0]
    assert batch["ego"].shape == (1, 4, 6, 3, 80, 80) and batch["ego.ok"].all() and batch["ego.mask"].all()
    assert (numbers.diff() == 1).all() and (numbers.flatten().diff() > 0).all()
    original = torch.from_numpy(videos.decode_all(tmp_path / "pan.mp4"))[numbers][..., 8:88, 24:104]
    assert torch.equal(batch["ego"][0, :, 3], original[:, 3])
    assert unsteadiness(batch["ego"]) < unsteadiness(original) / 5
    torch.testing.assert_close(
        batch["ego.homographies"][0, :, :, 0, 2], 2 * (torch.arange(6.0) - 3).expand(4, 6), atol=0.3, rtol=0
    )


@pytest.mark.parametrize("steps", [[v2.Resize(24)], [T.RandomResizedCrop(24, (0.9, 1)), T.RandomFlip(1)]])
def test_chunks_that_shrink_are_antialiased(pan, steps):
    whole, small = load(pan), load(pan, transforms=steps)
    view = torch.linalg.inv(small.matrices[0]) @ torch.tensor(
        [[-0.5, small["ego"].shape[-1] - 0.5], [-0.5, 23.5], [1, 1]]
    )
    (left, right), (top, bottom) = (view[:2] + 0.5).round().int().sort().values.tolist()
    expected = v2.functional.resize(whole["ego"][..., top:bottom, left:right], small["ego"].shape[-2:])
    assert (small["ego"].float() - (expected.flip(-1) if len(steps) > 1 else expected)).abs().max() <= 2
    assert small["ego.mask"][:, :, 3].all() and not small["ego.mask"].all()


def test_chunks_follow_the_camera_and_a_still_one_gives_quarters(tmp_path, dataset_of):
    turns = filmed(tmp_path / "turns.mp4", np.repeat([0, 40, 80, 120], [12, 48, 12, 24]))
    data = dataset_of(turns, filmed(tmp_path / "still.mp4", [0] * 96))
    for sampler, delay in (sv.EveryFrame(), 0), (sv.Bursts(8, 6), 3):
        assert (load(data, sampler)["ego.starts"] - delay).tolist() == [[0, 12, 60, 72], [0, 24, 48, 72]]


def test_crop_and_flip_share_the_warps_one_resampling(pan, tmp_path):
    batch = load(pan, transforms=[T.FixedCrop((64, 100), x=1), T.RandomFlip(1)])
    frames = torch.from_numpy(videos.decode_all(tmp_path / "pan.mp4"))[batch["ego.frame_indices"].flatten()]
    whole, mask = ops.warp_with_mask(frames, batch["ego.homographies"].flatten(0, 2), border="replicate")
    assert (batch["ego"].flatten(0, 2).int() - whole[..., 16:80, 28:].flip(-1)).abs().max() <= 1
    assert torch.equal(batch["ego.mask"].flatten(0, 2), mask[..., 16:80, 28:].flip(-1)) and not mask.all()


def test_flow_and_rank_pooling_on_stabilised_frames_lose_the_cameras_motion(pan):
    ego = T.EgoChunks()
    outputs = {"plain": T.Flow(), "flow": T.Flow(on=ego), "rank": T.RankPool(on=ego), "ego": ego}
    batch = load(pan, outputs=outputs, transforms=[T.CenterCrop(64)])
    assert batch["plain"][:, :, 0].mean().item() == pytest.approx(-2, abs=0.05) and batch["flow"].abs().mean() < 0.1
    assert batch["flow"].shape == (1, 4, 6, 2, 64, 64) and batch["rank"].shape == batch["ego"].shape
    assert torch.equal(batch["ego"], load(pan, transforms=[T.CenterCrop(64)])["ego"])


@pytest.mark.parametrize("sampler", [sv.Bursts(8, 6), sv.EveryFrame()])
def test_short_blank_and_differently_shaped_actions_share_a_batch(tmp_path, dataset_of, sampler):
    blank = videos.write(tmp_path / "blank.mp4", [np.zeros((*SIZE, 3), np.uint8)] * 30)
    paths = [filmed(tmp_path / f"{n}.mp4", range(n), size) for n, size in [(1, SIZE), (9, (128, 96)), (23, SIZE)]]
    options = {"transforms": [T.RandomCrop(64)], "shuffle": False}
    batch = load(dataset_of(*paths, blank), sampler, **options)
    assert batch["ego"].shape == (4, 4, 6, 3, 64, 64) and batch["ego.ok"].flatten(1).all(1).tolist() == [True] * 3 + [
        False
    ]
    assert not batch["ego.ok"][3].any() and torch.equal(batch["ego.homographies"][3], torch.eye(3).expand(4, 6, 3, 3))
    assert batch["ego.frame_indices"].flatten(1).amax(1).le(torch.tensor([0, 8, 22, 29])).all()
    assert torch.equal(batch["ego"][:1], load(dataset_of(paths[0]), sampler, **options)["ego"])


def test_pieces_and_threads_change_no_chunk(data):
    def first(**options):
        outputs = {"chunks": T.EgoChunks(2, 3), "flow": T.Flow(on=T.EgoChunks(2, 3))}
        settings = {"transforms": [T.RandomCrop(32)], "outputs": outputs, "shuffle": True, "device": "cpu"}
        with sv.Loader(data, sv.Bursts(4, 3), **settings, **options) as loader:
            return {name: values[:11] for name, values in next(iter(loader)).outputs.items()}

    torch.testing.assert_close(first(batch_size=11, workers=0), first(batch_size=24, workers=2, prefetch_bytes=1))


def test_a_sampler_that_does_not_fit_is_named(pan):
    with pytest.raises(ValueError, match=r"needs Bursts\(count, 6\)"):
        load(pan, sv.Segments(24))
