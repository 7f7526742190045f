import numpy as np
import pytest
import torch

from streamvid import ops
from tests.support import oracles, videos

METHODS = ("ranksvm", "svr", "approximate")
EXACT = {"tol": 1e-7, "max_iter": 100_000}


def clip(length, size=(21, 30), seed=0):
    return torch.from_numpy(np.stack(list(videos.numbered_frames(length, size, seed)))).permute(0, 3, 1, 2)


@pytest.mark.parametrize("delta", [0.01, 1, 100])
@pytest.mark.parametrize("length", [3, 7, 20])
@pytest.mark.parametrize(("method", "oracle"), [("ranksvm", oracles.rank_svm), ("svr", oracles.rank_svr)])
def test_equals_scikit_learn_in_direction_and_length(method, oracle, length, delta):
    ours, theirs = ops.rank_pool(clip(length), method, delta=delta), oracle(clip(length), delta, **EXACT)
    assert oracles.cosine(ours, theirs) >= 0.9999
    assert ours.norm().item() == pytest.approx(np.linalg.norm(theirs), rel=0.01)


def test_equals_scikit_learn_on_real_clips(real_data):
    for path in sorted((real_data / "ucf101").glob("*/*_g16_*")):
        frames = torch.from_numpy(videos.decode_all(path)[14:21, :, ::4, ::4])
        assert oracles.cosine(ops.rank_pool(frames), oracles.rank_svm(frames, **EXACT)) >= 0.999
        assert oracles.cosine(ops.rank_pool(frames, "svr"), oracles.rank_svr(frames, **EXACT)) >= 0.999


def test_approximate_uses_bilens_weights():
    frames = clip(9).double()
    weights = torch.tensor([sum((2 * i - 10) / i for i in range(t, 10)) for t in range(1, 10)], dtype=torch.float64)
    expected = torch.einsum("t,tchw->chw", weights, frames).float()
    torch.testing.assert_close(ops.rank_pool(frames, "approximate"), expected, atol=2e-3, rtol=1e-5)


def test_delta_means_the_same_at_any_size():
    small = clip(7)
    large = small.repeat_interleave(3, -1).repeat_interleave(3, -2)
    assert oracles.cosine(ops.rank_pool(large)[:, ::3, ::3], ops.rank_pool(small)) > 0.99999


@pytest.mark.parametrize("method", METHODS)
def test_a_clip_does_not_depend_on_its_batch(method):
    clips = torch.stack([clip(5, seed=seed) for seed in range(6)])
    pooled = ops.rank_pool(clips.unflatten(0, (2, 3)), method)
    assert pooled.shape == (2, 3, 3, 21, 30)
    torch.testing.assert_close(pooled.flatten(0, 1), torch.stack([ops.rank_pool(one, method) for one in clips]))


@pytest.mark.parametrize("method", METHODS)
def test_dynamic_images_stretch_each_window(method):
    frames, windows = clip(9), torch.tensor([[0, 1, 2, 3], [8, 6, 6, 1]])
    raw = ops.rank_pool(frames[windows], method)
    low, high = raw.amin((1, 2, 3), keepdim=True), raw.amax((1, 2, 3), keepdim=True)
    assert (ops.dynamic_images(frames, windows, method) - (raw - low) / (high - low) * 255).abs().max() <= 0.501


@pytest.mark.parametrize(("method", "frames"), [("ranksvm", clip(1)), ("approximate", clip(1)), ("svr", 0 * clip(1))])
def test_a_constant_picture_is_mid_grey(method, frames):
    assert ops.dynamic_images(frames, torch.zeros(1, 7), method).unique().tolist() == [128]


@pytest.mark.parametrize(("method", "length", "size", "dtype"), [
    ("ranksvm", 7, (20, 30), torch.uint8), ("svr", 19, (5, 7), torch.float32), ("approximate", 1, (1, 1), torch.uint8),
    ("ranksvm", 35, (4, 6), torch.float32), ("svr", 70, (4, 4), torch.uint8), ("svr", 1, (2, 2), torch.uint8),
])  # fmt: skip
def test_cuda_kernels_equal_the_cpu(with_cuda_kernels, method, length, size, dtype):
    clips = torch.stack([clip(length, size, seed) for seed in range(2)]).to(dtype)
    expected = ops.rank_pool(clips, method)
    torch.testing.assert_close(
        with_cuda_kernels(ops.rank_pool, clips, method), expected, rtol=0, atol=2e-3 * expected.abs().max()
    )
    arguments = clips[0], torch.arange(length).flip(0)[None], method
    assert (with_cuda_kernels(ops.dynamic_images, *arguments).int() - ops.dynamic_images(*arguments)).abs().max() <= 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_cuda_kernels_read_a_dlpack_slice_at_any_address(with_cuda_kernels, dtype):
    frames = clip(7, (20, 30)).contiguous().to(dtype)

    def pool(padded):
        shifted = torch.from_dlpack(padded[1:])
        assert shifted.storage_offset() == 0 and shifted.data_ptr() % (4 * shifted.element_size())
        return ops.rank_pool(shifted.view(frames.shape), "approximate")

    found = with_cuda_kernels(pool, torch.cat([frames.new_zeros(1), frames.flatten()]))
    torch.testing.assert_close(found, ops.rank_pool(frames, "approximate"), rtol=0, atol=2e-3)


def test_wrong_input_is_named():
    with pytest.raises(ValueError, match="ranksvm, svr, approximate"):
        ops.rank_pool(clip(3), "mean")
    with pytest.raises(ValueError, match="1 to 512 frames"):
        ops.rank_pool(torch.zeros(513, 1, 1, 1))
