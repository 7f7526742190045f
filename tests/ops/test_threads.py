import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
from streamvid import transforms as T
from streamvid._kernels.threads import concatenate, in_threads


@pytest.fixture(scope="module", autouse=True)
def _three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@given(st.integers(0, 200), st.none() | st.integers(1, 20))
def test_parts_cover_the_range_in_order_and_keep_their_limit(count, most):
    parts = in_threads(lambda part: range(count)[part], count, max_items=most)
    assert [n for part in parts for n in part] == list(range(count))
    assert all(0 < len(part) <= (most or count) for part in parts)


def test_torch_is_serial_in_the_threads_and_nowhere_else():
    assert in_threads(lambda _: torch.get_num_threads(), 3) == [1, 1, 1]
    assert torch.get_num_threads() == 3


def test_inference_mode_changes_no_output(data):
    def first():
        outputs = {"flow": T.Flow(), "rank": T.RankPool(3, "svr"), "chunks": T.EgoChunks(2, 3)}
        return next(iter(sv.Loader(data, sv.Bursts(4, 3), batch_size=5, outputs=outputs, workers=0, device="cpu")))

    expected = first().outputs
    with torch.inference_mode():
        torch.testing.assert_close(first().outputs, expected, rtol=0, atol=0)


def test_tensors_that_need_gradients_are_taken_as_plain_ones():
    frames, matrices = torch.rand(6, 3, 3, 16, 16) * 255, torch.eye(3).repeat(6, 1, 1)
    needy = frames.clone().requires_grad_()
    assert torch.equal(sv.ops.rank_pool(needy), sv.ops.rank_pool(frames))
    assert torch.equal(sv.ops.warp(frames[:, 0], matrices), sv.ops.warp(needy[:, 0], matrices.requires_grad_()))


@pytest.mark.parametrize("dtypes", [(torch.uint8,) * 3, (torch.bool,) * 3, (torch.uint8, torch.float32, torch.uint8)])
def test_concatenating_equals_torchs_and_leaves_earlier_results_alone(dtypes):
    def parts(seed):
        noise = torch.randint(0, 2, (5, 1000, 1000), generator=torch.Generator().manual_seed(seed))
        return [part.to(dtype).mT for part, dtype in zip(noise.split([2, 0, 3]), dtypes, strict=True)]

    torch.testing.assert_close([concatenate(parts(n)) for n in range(2)], [torch.cat(parts(n)) for n in range(2)])
