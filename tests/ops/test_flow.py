import numpy as np
import pytest
import torch
from torch import nn

from streamvid import ops
from tests.support import eager_flow, oracles
from tests.support.videos import scene


def shifted(size, right, down, seed=0):
    """A pair (1, 3, H, W) whose true flow is (right, down) everywhere."""
    (height, width), image = size, torch.from_numpy(scene(size[0] + 64, size[1] + 64, seed)).permute(2, 0, 1)[None]
    return [image[..., 32 - y : 32 - y + height, 32 - x : 32 - x + width] for x, y in [(0, 0), (right, down)]]


def error(flow, right, down):
    return oracles.endpoint_error(flow, torch.tensor([right, down]).view(2, 1, 1))


@pytest.mark.parametrize(
    ("size", "right", "down"), [((112, 112), 3, -2), ((112, 112), -11, 6), ((61, 203), 5, 0), ((256, 340), 20, -14)]
)
def test_recovers_a_known_translation(size, right, down):
    assert error(ops.tvl1(*shifted(size, right, down)), right, down) < 0.05


@pytest.mark.parametrize("size", [(48, 64), (33, 47), (17, 16), (5, 3), (1, 9), (2, 2)])
def test_equals_the_plain_torch_reference(size):
    pair = shifted(size, 1, 1)
    assert (ops.tvl1(*pair) - eager_flow.tvl1(*pair)).abs().mean() < 1e-3


@pytest.mark.parametrize("size", [(1, 1), (7, 1), (40, 40)])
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


# One tile, a tile's exact size, one pixel more, the largest two tiles, and three tiles along each axis.
@pytest.mark.parametrize("size", [(1, 2), (3, 5), (21, 30), (64, 64), (65, 19), (9, 112), (115, 117)])
def test_cuda_kernels_equal_the_cpu(with_cuda_kernels, size):
    first, second = map(torch.cat, zip(shifted(size, 2, -1), shifted(size, -1, 0, seed=1), strict=True))
    settings = ops.TVL1(warps=2, iterations=11)
    difference = (
        with_cuda_kernels(ops.tvl1, first, second, settings=settings) - ops.tvl1(first, second, settings=settings)
    ).abs()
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
