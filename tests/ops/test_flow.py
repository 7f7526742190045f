import numpy as np
import pytest
import torch
from torch import nn

from streamvid import ops
from tests.support import eager_flow, oracles
from tests.support.videos import scene


def shifted(size, right, down, seed=0):
    """A pair (1, 3, H, W) whose true flow is (right, down) everywhere."""
    (height, width), rim = size, max(32, abs(right), abs(down))
    image = torch.from_numpy(scene(height + 2 * rim, width + 2 * rim, seed)).permute(2, 0, 1)[None]
    return [image[..., rim - y : rim - y + height, rim - x : rim - x + width] for x, y in [(0, 0), (right, down)]]


def spot(size, down, background=0):
    """A small bright spot in the upper left of a flat frame."""
    y, x = torch.meshgrid(*map(torch.arange, size), indexing="ij")
    bump = torch.exp(-((x - size[1] // 4) ** 2 + (y - size[0] // 4 - down) ** 2) / 30)
    return (background + (255 - background) * bump).byte()[None, None]


LIGHTINGS = {
    "brighter": lambda levels: levels * 1.1,
    "darker": lambda levels: levels * 0.9,
    "half as bright": lambda levels: levels * 0.5,
    "hazy": lambda levels: levels + 25,
    "another tone curve": lambda levels: 255 * (levels / 255) ** 0.85,
    "in soft stripes of shade": lambda levels: levels * (1 + 0.05 * torch.sin(torch.arange(levels.shape[3]) / 8)),
}


def lit(frames, name):
    return LIGHTINGS[name](frames.float()).round().clamp(0, 255).byte()


def shaded(size):
    """A smooth picture with faint detail, and the same under a shade that deepens to the left."""
    ramp = torch.linspace(0, 1, size[1])
    first = 170 + 25 * ramp + 0.08 * shifted(size, 0, 0)[0][:, :1]
    return first.round().byte(), (first * (0.85 + 0.15 * ramp.square())).round().byte()


def error(flow, right, down):
    return oracles.endpoint_error(flow, torch.tensor([right, down]).view(2, 1, 1))


@pytest.mark.parametrize(
    ("size", "right", "down"), [((112, 112), 3, -2), ((112, 112), -11, 6), ((61, 203), 5, 0), ((256, 340), 20, -14)]
)
def test_recovers_a_known_translation(size, right, down):
    assert error(ops.tvl1(*shifted(size, right, down)), right, down) < 0.05


@pytest.mark.parametrize("lighting", LIGHTINGS)
@pytest.mark.parametrize("size", [(112, 112), (150, 231)])
def test_a_change_of_light_is_not_motion(size, lighting):
    first, second = shifted(size, 3, -2)
    assert error(ops.tvl1(first, lit(second, lighting)), 3, -2) < 0.1


@pytest.mark.parametrize("size", [(100, 150), (150, 200), (240, 320)])
def test_shade_on_a_smooth_picture_is_not_motion(size):
    flow = ops.tvl1(*shaded(size))
    assert error(flow, 0, 0) < 0.15
    assert (flow - eager_flow.tvl1(*shaded(size))).abs().mean() < 1e-3


@pytest.mark.parametrize(
    ("size", "right", "down"),
    [((256, 200), 45, 0), ((112, 200), -45, 5), ((200, 200), 32, -32), ((360, 640), -150, 70)],
)
def test_follows_a_shift_of_a_quarter_of_the_frame(size, right, down):
    first, second = shifted(size, right, down, seed=3)
    assert error(ops.tvl1(first, lit(second, "darker")), right, down) < 0.3


def test_a_moving_view_takes_its_flat_sky_along():
    first, second = (frames.clone() for frames in shifted((160, 200), 45, 0))
    first[..., :50, :] = second[..., :50, :] = 230
    assert error(ops.tvl1(first, second), 45, 0) < 0.3


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (255, 1), (14, 5)])
def test_a_cut_to_or_from_a_blank_frame_has_no_flow(level, noise):
    picture = shifted((128, 171), 0, 0)[0]
    blank = level + torch.randint(noise, picture.shape, generator=torch.Generator().manual_seed(0)).byte()
    for pair in (picture, blank), (blank, picture):
        assert error(ops.tvl1(*pair), 0, 0) < 0.5


@pytest.mark.parametrize(("size", "down", "background"), [((128, 128), 2, 0), ((112, 150), 9, 90), ((200, 300), 3, 40)])
def test_a_flat_background_stays_still_behind_a_moving_spot(size, down, background):
    flow = ops.tvl1(spot(size, 0, background), spot(size, down, background))[0]
    assert error(flow[:, :, size[1] * 5 // 8 :], 0, 0) < 0.5
    assert flow[1, size[0] // 4, size[1] // 4] > 0.6 * down


# The last is wider than a tile of the solver, and taller than its ring of rows.
@pytest.mark.parametrize("size", [(48, 64), (33, 47), (17, 16), (5, 3), (1, 9), (2, 2), (64, 64), (131, 421)])
def test_equals_the_plain_torch_reference(size):
    pair = shifted(size, 1, 1)
    assert (ops.tvl1(*pair) - eager_flow.tvl1(*pair)).abs().mean() < 1e-3


@pytest.mark.parametrize(("warps", "iterations"), [(1, 1), (2, 3), (3, 20), (1, 75)])
def test_other_settings_equal_the_reference(warps, iterations):
    first, second = shifted((70, 210), 9, -4)
    pair, settings = (first, lit(second, "darker")), ops.TVL1(warps, iterations)
    reference = eager_flow.tvl1(*pair, warps=warps, iterations=iterations)
    assert (ops.tvl1(*pair, settings=settings) - reference).abs().mean() < 1e-3


@pytest.mark.parametrize("size", [(1, 1), (7, 1), (40, 40), (90, 130)])
def test_still_and_blank_frames_have_no_flow(size):
    for frame in shifted(size, 0, 0)[0], torch.zeros(1, 1, *size, dtype=torch.uint8):
        assert torch.equal(ops.tvl1(frame, frame), torch.zeros(1, 2, *size))


def test_a_pair_does_not_depend_on_its_batch():
    first, second = map(torch.cat, zip(*(shifted((37, 50), n - 3, 1, n) for n in range(7)), strict=True))
    alone = torch.cat([ops.tvl1(first[n : n + 1], second[n : n + 1]) for n in range(7)])
    assert torch.equal(ops.tvl1(first, second), alone)
    assert ops.tvl1(first[:0], second[:0]).shape == (0, 2, 37, 50)


def test_middlebury_error_is_within_the_target(real_data):
    errors = [
        oracles.endpoint_error(ops.tvl1(a, b)[0], truth) for a, b, truth in oracles.middlebury(real_data / "middlebury")
    ]
    assert len(errors) == 4 and np.mean(errors) <= 0.41


def test_beats_dis_on_each_sintel_pair(real_data):
    scenes = oracles.sintel(real_data / "sintel")
    assert len(scenes) == 3
    for a, b, truth in scenes:
        ours, dis = (oracles.endpoint_error(ops.optical_flow(a, b, name)[0], truth) for name in ("tvl1", "opencv-dis"))
        assert ours < dis


# One tile, a tile's exact size, one pixel more, the largest two tiles, and three tiles along each axis.
@pytest.mark.parametrize("size", [(1, 2), (3, 5), (21, 30), (64, 64), (65, 19), (9, 112), (115, 117)])
def test_cuda_kernels_equal_the_cpu(with_cuda_kernels, size):
    first, second = map(torch.cat, zip(shifted(size, 2, -1), shifted(size, -1, 0, seed=1), strict=True))
    settings = ops.TVL1(warps=2, iterations=11)
    difference = (
        with_cuda_kernels(ops.tvl1, first, second, settings=settings) - ops.tvl1(first, second, settings=settings)
    ).abs()
    assert difference.mean() < 1e-4 and difference.max() < 0.02


def test_cuda_kernels_equal_the_cpu_under_shade(with_cuda_kernels):
    moved = [frames[:, :1] for frames in shifted((150, 200), 30, -9)]
    batch = [torch.cat(frames) for frames in zip(moved, shaded((150, 200)), strict=True)]
    difference = (with_cuda_kernels(ops.tvl1, *batch) - ops.tvl1(*batch)).abs()
    assert difference.mean() < 1e-4 and difference.max() < 0.02


def test_cuda_kernels_equal_the_cpu_on_light_shifts_cuts_and_flat_frames(with_cuda_kernels):
    size = 66, 90
    first, second = (frames[:, :1] for frames in shifted(size, -22, 7))
    pairs = [(first, lit(second, "brighter")), (first, 0 * first), (spot(size, 0), spot(size, 2))]
    batch = [torch.cat(frames) for frames in zip(*pairs, strict=True)]
    difference = (with_cuda_kernels(ops.tvl1, *batch) - ops.tvl1(*batch)).abs()
    assert difference.mean() < 1e-4 and difference.max() < 0.02


@pytest.mark.parametrize("method", ["opencv-tvl1", "opencv-dis", ops.TVL1(warps=5)])
def test_other_methods_find_the_same_motion(method):
    assert error(ops.optical_flow(*shifted((48, 64), 2, -1), method), 2, -1) < 0.3


def test_a_network_gets_padded_unit_frames_and_its_last_answer_counts():
    class Echo(nn.Module):
        def forward(self, first, second):
            assert first.shape[2:] == (128, 192) and not self.training
            return [None, torch.cat([first[:, :1], second[:, :1]], 1)]

    pair = shifted((40, 130), 1, 0)
    torch.testing.assert_close(ops.optical_flow(*pair, Echo()), torch.cat([p[:, :1] for p in pair], 1) / 127.5 - 1)


def test_torchvisions_raft_plugs_in():
    from torchvision.models.optical_flow import raft_small

    flow = ops.optical_flow(*shifted((30, 40), 1, 0), raft_small())
    assert flow.shape == (1, 2, 30, 40) and flow.isfinite().all()


def test_wrong_input_is_named():
    first, second = shifted((8, 8), 0, 0)
    with pytest.raises(ValueError, match="must be uint8"):
        ops.tvl1(first.float(), second.float())
    with pytest.raises(ValueError, match="one shape"):
        ops.tvl1(first, second[..., :4])
    with pytest.raises(ValueError, match="opencv-dis"):
        ops.optical_flow(first, second, "farneback")
