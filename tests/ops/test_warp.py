import cv2
import numpy as np
import pytest
import torch

from streamvid import ops
from tests.support.videos import scene

MATRICES = torch.tensor([[[0.9, 0.1, 3.3], [-0.12, 1.1, -4.6], [1e-3, -2e-3, 1]], [[-1, 0, 30], [0, 1, 2], [0, 0, 1]]])


def frames(size=(37, 50)):
    return torch.from_numpy(np.stack([scene(*size, seed) for seed in range(2)])).permute(0, 3, 1, 2)


@pytest.mark.parametrize("size", [(37, 50), (16, 64), (5, 3)])
@pytest.mark.parametrize(("border", "mode"), [("zeros", cv2.BORDER_CONSTANT), ("replicate", cv2.BORDER_REPLICATE)])
def test_equals_opencv(size, border, mode):
    for source, matrix, ours in zip(
        frames(), MATRICES, ops.warp(frames(), MATRICES, size=size, border=border), strict=True
    ):
        theirs = cv2.warpPerspective(source.permute(1, 2, 0).numpy(), matrix.numpy(), size[::-1], borderMode=mode)
        assert np.abs(ours.permute(1, 2, 0).numpy().astype(int) - theirs).mean() < 0.3


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("degrees", [0.2, 2, 5])
def test_small_motions_equal_opencv(degrees, mirror):
    matrix = np.vstack([cv2.getRotationMatrix2D((60, 40), degrees, 1 + degrees / 100), [1e-5, 0, 1]])
    matrix = np.array([[mirror, 0, 50 - 60.3 * mirror], [0, 1, -7.6], [0, 0, 1]]) @ matrix
    source = frames((80, 120))[:1]
    theirs = cv2.warpPerspective(source[0].permute(1, 2, 0).numpy(), matrix, (101, 64))
    ours = ops.warp(source, torch.tensor(matrix)[None], size=(64, 101))[0].permute(1, 2, 0)
    assert (ours.int() - torch.from_numpy(theirs)).abs().max() <= 1


def slow_warp(source, matrix, size, border):
    """In float64, by torch's sampler. Also gives each pixel's share of the source."""
    y, x = torch.meshgrid(*(torch.arange(side, dtype=torch.float64) for side in size), indexing="ij")
    points = torch.stack([x, y, torch.ones_like(x)], -1) @ matrix.inverse().T
    grid = (2 * points[..., :2] / points[..., 2:] + 1) / torch.tensor(source.shape[:0:-1]) - 1
    padding = "zeros" if border == "zeros" else "border"
    sampled = torch.nn.functional.grid_sample(source[None].double(), grid[None], "bilinear", padding, False)
    ones = torch.ones(1, 1, *source.shape[1:], dtype=torch.float64)
    return sampled[0], torch.nn.functional.grid_sample(ones, grid[None], "bilinear", "zeros", False)[0]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("border", ["zeros", "replicate"])
def test_any_motion_of_any_frame_equals_a_slow_warp_up_to_the_border(border, dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        height, width, *size = rng.integers((1, 2, 1, 1), (40, 300, 40, 300)).tolist()
        source = torch.from_numpy(rng.integers(0, 256, (rng.choice([1, 3, 3]), height, width))).to(dtype)
        reach = rng.choice([0, 0.01, 0.05, 0.3])
        matrix = np.eye(3) + rng.uniform(-1, 1, (3, 3)) * [[reach, reach, 9], [reach, reach, 4], [reach / 999] * 3]
        matrix = torch.tensor([np.eye(3), [[-1, 0, width], [0, 1, 0], [0, 0, 1]]][rng.integers(2)] @ matrix)
        ours, mask = ops.warp_with_mask(source[None], matrix[None], size=size, border=border)
        expected, cover = slow_warp(source, matrix, size, border)
        assert (ours[0] - expected).abs().max() < (0.6 if dtype == torch.uint8 else 0.1)
        assert mask[0][cover > 0.9999].all() and not mask[0][cover < 0.998].any()


@pytest.mark.parametrize("border", ["zeros", "replicate"])
def test_frames_turned_and_scaled_far_equal_a_slow_warp(border):
    rng = np.random.default_rng(0)
    for _ in range(80):
        height, width, *size = rng.integers(10, (400, 400, 150, 200)).tolist()
        source = torch.from_numpy(rng.integers(0, 256, (3, height, width), np.uint8))
        degrees, scale = rng.choice([0, 90, rng.uniform(0, 360)]), 2 ** rng.uniform(-3, 2)
        matrix = np.vstack([cv2.getRotationMatrix2D((0, 0), degrees, scale), [*rng.uniform(-1e-4, 1e-4, 2), 1]])
        matrix[:2, 2] = rng.uniform(0, size[::-1]) - matrix[:2, :2] @ rng.uniform(0, (width, height))
        ours, mask = ops.warp_with_mask(source[None], torch.tensor(matrix)[None], size=size, border=border)
        expected, cover = slow_warp(source, torch.tensor(matrix), size, border)
        assert (ours[0] - expected).abs().max() < 0.6
        assert mask[0][cover > 0.9999].all() and not mask[0][cover < 0.998].any()


def test_what_lies_behind_the_camera_is_black():
    inverse = torch.tensor([[0.1, -1, 100], [0, -0.9, 80], [0, -0.01, 1]]) * -1  # The horizon is row 100.
    source = torch.full((1, 3, 200, 200), 255, dtype=torch.uint8)
    ours, mask = ops.warp_with_mask(source, inverse.inverse()[None], size=(400, 64))
    assert not ours[..., :100, :].any() and not mask[..., :100, :].any() and ours[..., 200:, :].eq(255).all()


def test_whole_pixel_moves_are_exact_and_the_mask_marks_what_is_inside():
    warped, mask = ops.warp_with_mask(frames().float(), -2 * MATRICES)
    assert torch.equal(warped[1, :, 2:, :31], frames()[1, :, :-2, :31].flip(-1).float())
    assert mask[1, 0, 2:, :31].all() and mask[1].sum() == 35 * 31


@pytest.mark.parametrize("value", [0, torch.nan, torch.inf])
def test_degenerate_matrices_give_an_empty_mask(value):
    warped, mask = ops.warp_with_mask(frames(), torch.full((2, 3, 3), value))
    assert not warped.any() and not mask.any()


@pytest.mark.parametrize(
    ("size", "dtype", "border"), [((20, 32), torch.uint8, "zeros"), ((7, 5), torch.float32, "replicate")]
)
def test_the_cuda_kernel_equals_the_cpu(with_cuda_kernels, size, dtype, border):
    arguments = frames().to(dtype)[[0, 1, 0]], torch.cat([MATRICES, torch.full((1, 3, 3), torch.nan)])
    expected, found = (
        call(ops.warp_with_mask, *arguments, size=size, border=border)
        for call in (lambda op, *a, **k: op(*a, **k), with_cuda_kernels)
    )
    assert torch.equal(expected[1], found[1]) and (expected[0].float() - found[0]).abs().mean() < 0.01
